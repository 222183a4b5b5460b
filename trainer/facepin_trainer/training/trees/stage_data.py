"""The arrays that one stage is fitted on, and its trees while they are being fitted.

Outputs are stored in blocks of 16, the width of a SIMD vector. Threads fit different blocks.
"""

from dataclasses import dataclass

import numpy as np

from facepin.engine.packing import aligned_zeros
from facepin.engine.simd import LANES
from facepin.geometry import Array, Floats, Pixels

FULL_WEIGHT = 255


class StageData:
    """A stage's training samples: their probes' pixel values, their targets and their weights."""

    def __init__(
        self, samples: int, probes: int, outputs: int, split_outputs: Array, images: int
    ) -> None:
        """Allocates the arrays, which `put` then fills.

        `split_outputs` is (groups, 2): for each group of `probes` probes, the two outputs whose
        variance its trees reduce. `images` counts the distinct images behind the samples.
        """
        self.samples, self.outputs, self.images = samples, outputs, images
        self.split_outputs = split_outputs
        self.pixels = np.empty((len(split_outputs), samples, probes), np.uint8)
        blocks = (-(-outputs // LANES), samples, LANES)
        # From 0, for a missing label, to FULL_WEIGHT.
        self.weights = np.zeros(blocks, np.uint8)
        # The part of each target that the trees do not predict yet, multiplied by its weight.
        self.residuals = aligned_zeros(blocks, np.float32)

    def put(self, first: int, pixels: Pixels, targets: Array, weights: Array) -> None:
        """Stores samples from row `first` on. Targets are NaN where missing; weights are 0 to 1."""
        count = len(pixels)
        rows = slice(first, first + count)
        self.pixels[:, rows] = pixels.reshape(count, len(self.pixels), -1).swapaxes(0, 1)
        missing = np.isnan(targets)
        levels = np.where(missing, 0, np.ceil(weights * FULL_WEIGHT)).astype(np.float32)
        weighted = np.where(missing, 0, targets) * levels
        for blocks, values in ((self.weights, levels), (self.residuals, weighted)):
            padded = np.zeros((count, len(blocks) * LANES), blocks.dtype)
            padded[:, : self.outputs] = values
            blocks[:, rows] = padded.reshape(count, -1, LANES).swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class Forest:
    """A stage's trees with float leaves, before they are quantised."""

    nodes: Array
    """int16 (trees, 2**depth - 1, 3): each node's two probes and its threshold, in heap order."""
    reached: Pixels
    """(trees, samples): the leaf that each sample reaches. These are LBF's binary features."""
    leaves: Floats
    """(blocks, trees, 2**depth, 16): what each leaf adds to each output."""

    @classmethod
    def empty(cls, data: StageData, trees: int, depth: int) -> "Forest":
        return cls(
            np.zeros((trees, 2**depth - 1, 3), np.int16),
            np.zeros((trees, data.samples), np.uint8),
            np.zeros((len(data.weights), trees, 2**depth, LANES), np.float32),
        )

    def leaf_vectors(self, outputs: int) -> Floats:
        """Returns the leaves without the blocks and their padding: (trees, 2**depth, outputs)."""
        return self.leaves.transpose(1, 2, 0, 3).reshape(*self.leaves.shape[1:3], -1)[..., :outputs]

"""Runs one model once from given box transforms. Images are uint8, (height, width, 1 or 3)."""

from typing import NamedTuple

import numpy as np

from facepin.engine import kernels
from facepin.engine.heads import read_heads
from facepin.engine.kernels import REPORT_SIZE, SCORE, SETTLED
from facepin.engine.packing import pack
from facepin.engine.start_network import NetworkSession
from facepin.geometry import Array, Floats, Pixels
from facepin.model.arrays import Model, Stage


class Fit(NamedTuple):
    """Every array has a row for each face."""

    landmarks: Floats
    """In pixels."""
    reports: Floats
    """From a model with a confidence head: the score's features, the score, and `settled`."""
    transforms: Floats
    guesses: Floats
    """The network's outputs; the mean shape, in a single row, for a model without one."""

    @property
    def scores(self) -> Floats:
        return self.reports[:, SCORE]

    @property
    def settled(self) -> Floats:
        """The transforms that the landmarks themselves suggest, for another try."""
        return self.reports[:, SETTLED:].copy()

    def rows(self, faces: Array | slice) -> "Fit":
        return Fit(*(part[faces] if len(part) == len(self.landmarks) else part for part in self))


class Inspection(NamedTuple):
    pixels: Pixels
    """(faces, probes)."""
    leaves: Pixels
    """(faces, trees)."""
    outputs: Floats


class Cascade:
    def __init__(self, model: Model) -> None:
        self.model, self.packed = model, pack(model)
        self._packed = tuple(self.packed)
        self._stage_indices = {stage: index for index, stage in enumerate(model.all_stages)}
        self._mean_guess = self.packed.mean_shape.reshape(1, -1)
        networks = (model.network, model.large_network)
        self._networks = [NetworkSession(network, model) for network in networks if network]

    def guess(self, image: Pixels, transforms: Floats, large: bool = False) -> Floats:
        """Rows that begin with the start shape, in box units; one for all if it is the mean."""
        if not self._networks or not len(transforms):
            return self._mean_guess
        return self._networks[large].run(image, transforms)

    def guess_both_ways(self, image: Pixels, transforms: Floats, large: bool) -> Floats:
        """The same, averaged with the guess for the mirror image."""
        return self._networks[large].run_both_ways(image, transforms)

    def fit(self, image: Pixels, transforms: Floats, large: bool = False) -> Fit:
        return self.run(image, transforms, self.guess(image, transforms, large), large=large)

    def run(
        self, image: Pixels, transforms: Floats, guesses: Floats, stage_count: int | None = None,
        large: bool = False,
    ) -> Fit:  # fmt: skip
        """The trees, from `guesses`. With `stage_count`, only that many stages, and no report."""
        scored = stage_count is None and self.model.confidence_head is not None
        count = len(self.model.stages) if stage_count is None else stage_count
        landmarks = np.empty((len(transforms), len(self.model.mean_shape), 2), np.float32)
        reports = np.empty((len(transforms), REPORT_SIZE), np.float32)
        calibration = int(large) if scored else -1
        kernels.run_cascade(
            image, transforms, self._packed, count, calibration, guesses, landmarks, reports
        )
        return Fit(landmarks, reports, transforms, guesses)

    def read_heads(
        self, image: Pixels, fit: Fit, point_head: Stage | None, pupil_head: Stage | None
    ) -> tuple[Floats | None, Floats | None]:
        """Point scores, (faces, points), and pupils, (faces, 2, 2), from the heads given."""
        scores = np.empty(fit.landmarks.shape[:2], np.float32)
        pupils = np.empty((len(scores), 2, 2), np.float32)
        read_heads(
            image, fit.transforms, self._packed, fit.landmarks, fit.guesses,
            self.model.visibility_weight,
            self._stage_indices[point_head] if point_head else -1,
            self._stage_indices[pupil_head] if pupil_head else -1,
            scores, pupils,
        )  # fmt: skip
        return scores if point_head else None, pupils if pupil_head else None

    def inspect(
        self, image: Pixels, transforms: Floats, stage: Stage, shapes: Floats
    ) -> Inspection:
        """One of the model's stages or heads, at `shapes`, which are in pixels."""
        seen = Inspection(
            np.empty((len(transforms), len(stage.anchors)), np.uint8),
            np.empty((len(transforms), len(stage.nodes)), np.uint8),
            np.empty((len(transforms), stage.basis.shape[1]), np.float32),
        )
        index = self._stage_indices[stage]
        kernels.inspect_stage(image, transforms, self._packed, index, shapes, *seen)
        return seen

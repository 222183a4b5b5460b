"""facepin's own detector: one network proposes faces, and another checks and refines each.

Both describe a face by its *frame*, two complex numbers: the centre of its box, and an axis that
points to the face's right in the picture and is as long as the face is high, from the hairline to
the chin. Coordinates are x + iy from the picture's corner.
"""

import math
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from pydantic import Field

from facepin.detection.search import DEFAULT_THRESHOLD, Check, halvings, never_cancel
from facepin.detection.suppression import best_of_overlapping, one_per_face
from facepin.engine.network import NetworkSession
from facepin.geometry import Array, Floats, Pixels, as_complex, as_matrix, as_pairs, sigmoid
from facepin.model.checks import require
from facepin.model.container import FileHeader, read_container, write_container
from facepin.model.network import INPUT_ZERO, Network, NetworkEntry, Output

BLANK = INPUT_ZERO  # The grey level beyond a picture's edges.

# The proposal network answers once for each cell, for faces within half an octave of this height.
CELL, CELL_CENTRE, PROPOSED_HEIGHT = 16, 2 + 2j, 32
# `move` takes the cell's frame to the face's: a shift in x and y, the log of a scale, and a roll.
PROPOSAL_OUTPUTS = Output(name="logit", kind="logit"), Output(name="move", shape=(4,))
# The refining network sees an upright square about a frame. Its side is `CROP_SPAN` face heights.
CROP_SIZE, CROP_SPAN = 48, 1.5
REFINEMENT_OUTPUTS = (
    *PROPOSAL_OUTPUTS,
    Output(name="log_aspect"),
    Output(name="points", shape=(5, 2), kind="points"),
)

LEAST_PADDED_SIDE = 3 * CELL
_BAND_PIXELS = 1 << 21  # Levels are scanned in bands, to bound the memory and the time to cancel.
_BAND_OVERLAP = 3 * CELL  # This is how far from its centre a cell's prediction can see.
# A face with at least this side and this score is larger than any that the finest level can add.
_LARGE_SIDE, _SURE_SCORE = 64, 0.9
_BATCH = 256
_NETWORKS = "proposer", "refiner"
SAME_PROPOSAL_OVERLAP = 0.55
USUAL_PIXELS = 3_300_000


class DetectorHeader(FileHeader):
    version: int = 2
    kind: Literal["face detector"] = "face detector"
    least_proposal: float
    """The logit that a proposal needs to be refined."""
    least_first_look: float
    """The logit that it then needs to be refined a second time."""
    calibration: tuple[float, float, float]
    """The score's weights for the logits of the two refinements, and its intercept."""
    networks: dict[str, NetworkEntry] = Field(default={})

    @classmethod
    def migrate(cls, fields: dict[str, Any], arrays: dict[str, Array]) -> None:
        """Format 1 holds two ONNX graphs, and leaves their outputs implied."""
        fields["networks"] = {
            "proposer": NetworkEntry(outputs=PROPOSAL_OUTPUTS, standardise=False),
            "refiner": NetworkEntry(outputs=REFINEMENT_OUTPUTS),
        }


class Refinement(NamedTuple):
    """The refining network's results for N crops."""

    logits: Floats
    frames: Array
    """(N, 2)."""
    widths: Floats
    """Each face's width over its height."""
    points: Array
    """(N, 5), complex."""


class TwoStage:
    needs_colour = False
    smallest_face = 24.0
    largest_face = 0.0
    suppresses_enclosing_boxes = True
    seconds_per_pixel = 4e-9

    def __init__(self, header: DetectorHeader, proposer: Network, refiner: Network) -> None:
        self.header, self.card, self.checksum = header, header.card, header.sha256
        self.proposer, self.refiner = NetworkSession(proposer), NetworkSession(refiner)
        blank = np.zeros((1, CROP_SIZE, CROP_SIZE), np.uint8)
        require(
            (proposer.outputs, refiner.outputs) == (PROPOSAL_OUTPUTS, REFINEMENT_OUTPUTS)
            and self.proposer.scan(blank).shape[1:] == (CROP_SIZE // CELL,) * 2
            and self.refiner.scan(blank).size == 1,
            "a network does not have a face detector's inputs and outputs",
        )

    def __reduce__(self) -> tuple[object, ...]:
        # A session belongs to one process and one kind of CPU, so the receiver makes its own.
        return TwoStage, (self.header, self.proposer.network, self.refiner.network)

    @classmethod
    def read(cls, path: Path) -> "TwoStage":
        def assemble(header: DetectorHeader, arrays: dict[str, Array]) -> "TwoStage":
            return cls(header, *(header.networks[name].load(name, arrays) for name in _NETWORKS))

        return read_container(path, DetectorHeader, assemble)

    def write(self, path: Path) -> None:
        arrays: dict[str, Array] = {}
        entries = {
            name: NetworkEntry.store(name, getattr(self, name).network, arrays)
            for name in _NETWORKS
        }
        write_container(self.header.model_copy(update={"networks": entries}), arrays, path)

    def default_scale(self, width: int, height: int) -> float:
        scale = 1.0
        while width * height * scale**2 > USUAL_PIXELS:
            scale /= 2
        return scale

    def working_bytes(self, width: int, height: int) -> int:
        width, height = max(width, LEAST_PADDED_SIDE), max(height, LEAST_PADDED_SIDE)
        band = min(width * height, max(_BAND_PIXELS, width * (8 * CELL + 2 * _BAND_OVERLAP)))
        # A padded copy and its halvings, then one band's feature maps and predictions.
        return round(1.5 * width * height) + 4 * band

    def find(
        self, picture: Pixels, threshold: float, check: Check, enough: int | None = None
    ) -> tuple[Floats, Floats]:
        levels = pyramid(picture)
        if enough and len(levels) > 1:
            # The finest level is three quarters of the work, and holds only small faces.
            points, scores = self._find_from(1, levels, threshold, check)
            boxes = points[:, :2].reshape(-1, 4)
            kept = one_per_face(boxes, scores, self.largest_face)
            low, high = points[kept, 0], points[kept, 1]
            is_inside = ((low + high > 0) & (low + high < 2 * np.array(picture.shape[::-1]))).all(1)
            is_large = (high - low).prod(axis=1) > _LARGE_SIDE**2
            if (is_inside & is_large & (scores[kept] >= _SURE_SCORE)).sum() >= enough:
                return points, scores
        return self._find_from(0, levels, threshold, check)

    def _find_from(
        self, finest: int, levels: list[Pixels], threshold: float, check: Check
    ) -> tuple[Floats, Floats]:
        # A caller who wants doubtful faces too gets a more thorough search.
        leeway = 1.3 * max(math.log(DEFAULT_THRESHOLD / threshold), 0)
        proposed = self.propose(levels, self.header.least_proposal - leeway, check, finest)
        first = self.refine(levels, proposed, check)
        kept = np.flatnonzero(first.logits >= self.header.least_first_look - leeway)
        kept = kept[distinct(first.frames[kept], first.logits[kept])]
        second = self.refine(levels, first.frames[kept], check)

        first_weight, second_weight, intercept = self.header.calibration
        logits = first_weight * first.logits[kept] + second_weight * second.logits + intercept
        scores = sigmoid(logits)
        # The upright box about an ellipse that is turned with the face.
        centres, axes = second.frames.T
        across, down = axes * second.widths, axes * 1j
        half = (np.hypot(across.real, down.real) + 1j * np.hypot(across.imag, down.imag)) / 2
        points = np.column_stack([centres - half, centres + half, second.points])
        sure = scores >= threshold
        return as_pairs(points[sure]), scores[sure]

    def propose(
        self, levels: list[Pixels], least: float, check: Check = never_cancel, finest: int = 0
    ) -> Array:
        """The frames (N, 2) of likely faces: those whose logit is at least `least`."""
        logits, moves, anchors = [], [], []
        for index, level in enumerate(map(_padded, levels[finest:]), finest):
            scale, rows = 2**index, max(_BAND_PIXELS // level.shape[1] // CELL, 8) * CELL
            for top in range(0, len(level), rows):
                check()
                start = max(top - _BAND_OVERLAP, 0)
                band = self.proposer.scan(level[None, start : top + rows + _BAND_OVERLAP])[0]
                cells = band[(top - start) // CELL :][: rows // CELL]
                ys, xs = np.nonzero(cells["logit"] >= least)
                logits.append(cells["logit"][ys, xs])
                moves.append(cells["move"][ys, xs])
                for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
                    centre = complex(x * CELL, y * CELL + top) + CELL_CENTRE
                    anchors.append((centre * scale, PROPOSED_HEIGHT * scale))
        frames = _moved(np.array(anchors, np.complex64).reshape(-1, 2), np.concatenate(moves))
        return np.asarray(frames[distinct(frames, np.concatenate(logits))])

    def refine(
        self, levels: list[Pixels], frames: Array, check: Check = never_cancel
    ) -> Refinement:
        """Scores and corrects each frame, from a crop around it."""
        found = np.empty(len(frames), self.refiner.network.record)
        for start in range(0, len(frames), _BATCH):
            check()
            batch = slice(start, start + _BATCH)
            found[batch] = self.refiner.scan(cut_crops(levels, frames[batch]))[:, 0, 0]
        points = frames[:, :1] + frames[:, 1:] * as_complex(found["points"])
        return Refinement(
            found["logit"], _moved(frames, found["move"]), np.exp(found["log_aspect"]), points
        )


def pyramid(picture: Pixels) -> list[Pixels]:
    """Halves the picture until even a face that overflows it is small enough to be proposed."""
    return halvings(picture, PROPOSED_HEIGHT)


def cut_crops(levels: list[Pixels], frames: Array) -> Pixels:
    """Cuts each crop from the coarsest level that has at least a pixel for each of the crop's."""
    crops = np.empty((len(frames), CROP_SIZE, CROP_SIZE), np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for crop, (centre, axis) in zip(crops, frames.tolist(), strict=True):
        step = axis * (CROP_SPAN / CROP_SIZE)
        index = min(max(int(abs(step)).bit_length() - 1, 0), len(levels) - 1)
        step /= 2**index
        origin = centre / 2**index - (0.5 + step * (CROP_SIZE - 1) / 2) * (1 + 1j)
        matrix = as_matrix(step, origin)
        cv2.warpAffine(levels[index], matrix, crop.shape, crop, flags, borderValue=BLANK)
    return crops


def distinct(frames: Array, logits: Floats) -> Array:
    """Indices of the best frame at each place, best first."""
    if len(frames) < 2:
        return np.arange(len(frames))
    return best_of_overlapping(squares(frames), logits, SAME_PROPOSAL_OVERLAP)


def squares(frames: Array) -> Floats:
    """The upright boxes (N, 4) that are as high and wide as the faces are high."""
    corners = frames[:, :1] + abs(frames[:, 1:]) * np.array([-0.5 - 0.5j, 0.5 + 0.5j])
    return as_pairs(corners).reshape(-1, 4)


def _moved(frames: Array, moves: Floats) -> Array:
    """Applies a network's output `move` to each of `frames`."""
    # As complex numbers, a move is a shift and the log of a factor that scales and rotates.
    moved = moves.copy().view(np.complex64)
    np.exp(moved[:, 1], out=moved[:, 1])
    moved *= frames[:, 1:]
    moved[:, 0] += frames[:, 0]
    return moved


def _padded(level: Pixels) -> Pixels:
    below, beside = (max(-side % CELL, LEAST_PADDED_SIDE - side) for side in level.shape)
    if not below + beside:
        return level
    padded = cv2.copyMakeBorder(level, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=BLANK)
    return np.asarray(padded, np.uint8)

"""facepin's own detector: one network proposes faces, and another checks and refines each.

Both describe a face by its *frame*, two complex numbers: the centre of its box, and an axis that
points to the face's right in the picture and is as long as the face is high, from the hairline to
the chin. Coordinates are x + iy from the picture's corner.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from facepin.detection.search import DEFAULT_THRESHOLD, Check, halvings, never_cancel
from facepin.detection.suppression import best_of_overlapping, one_per_face
from facepin.engine.onnx import open_session
from facepin.errors import ModelError
from facepin.geometry import Array, Floats, Pixels, as_complex, as_matrix, as_pairs
from facepin.model.container import Header, read_container, write_container

INPUT, OUTPUT = "pictures", "answers"
BLANK = 128  # the grey beyond a picture's edges

# The proposal network answers once for each cell, for faces within half an octave of this height.
CELL, CELL_CENTRE, PROPOSED_HEIGHT = 16, 2 + 2j, 32
PROPOSAL_OUTPUTS = 5  # the logit, then the frame: x, y, the logarithm of the height, and the roll
# The refining network sees an upright square about a frame. Its side is `CROP_SPAN` face heights.
CROP_SIZE, CROP_SPAN = 48, 1.5
REFINEMENT_OUTPUTS = 16  # the same five, the logarithm of width over height, and five points

LEAST_PADDED_SIDE = 3 * CELL
_BAND_PIXELS = 1 << 21  # bounds the network's memory, and the time between checks
_BAND_OVERLAP = 3 * CELL  # how far a cell sees
_BEYOND_THE_FINEST_LEVEL, _BEYOND_DOUBT = 64, 0.9  # a box's side, and a score
_BATCH = 256
SAME_PROPOSAL_OVERLAP = 0.55
USUAL_PIXELS = 3_300_000


class DetectorHeader(Header):
    version: int = 1
    kind: Literal["face detector"] = "face detector"
    least_proposal: float  # the logit from which a proposal gets a first look
    least_first_look: float  # and from which it gets a second
    calibration: tuple[float, float, float]  # weights of the two looks' logits, and the intercept


class Look(NamedTuple):
    """What the refining network made of N crops."""

    logits: Floats
    frames: Array  # (N, 2)
    widths: Floats  # as shares of the heights
    points: Array  # (N, 5), complex


class TwoStage:
    needs_colour = False
    smallest_face = 24.0
    largest_face = 0.0
    suppresses_enclosing_boxes = True
    seconds_per_pixel = 4e-9

    def __init__(self, header: DetectorHeader, graphs: dict[str, Array]) -> None:
        """`graphs` holds the bytes of two ONNX graphs, "proposer" and "refiner"."""
        self.header, self.graphs = header, graphs
        self.card, self.checksum = header.card, header.sha256
        side = LEAST_PADDED_SIDE
        self._proposer = _network(graphs["proposer"], side, (PROPOSAL_OUTPUTS, 3, 3))
        self._refiner = _network(graphs["refiner"], CROP_SIZE, (REFINEMENT_OUTPUTS,))

    @classmethod
    def read(cls, path: Path) -> "TwoStage":
        return read_container(path, DetectorHeader, cls)

    def write(self, path: Path) -> None:
        write_container(self.header, self.graphs, path)

    def default_scale(self, width: int, height: int) -> float:
        scale = 1.0
        while width * height * scale**2 > USUAL_PIXELS:
            scale /= 2
        return scale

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
            is_large = (high - low).prod(axis=1) > _BEYOND_THE_FINEST_LEVEL**2
            if (is_inside & is_large & (scores[kept] >= _BEYOND_DOUBT)).sum() >= enough:
                return points, scores
        return self._find_from(0, levels, threshold, check)

    def _find_from(
        self, finest: int, levels: list[Pixels], threshold: float, check: Check
    ) -> tuple[Floats, Floats]:
        # A caller who wants doubtful faces too gets a more thorough search.
        leeway = 1.3 * max(math.log(DEFAULT_THRESHOLD / threshold), 0)
        proposed = self.propose(levels, self.header.least_proposal - leeway, check, finest)
        first = self.look(levels, proposed, check)
        kept = np.flatnonzero(first.logits >= self.header.least_first_look - leeway)
        kept = kept[distinct(first.frames[kept], first.logits[kept])]
        second = self.look(levels, first.frames[kept], check)

        first_weight, second_weight, intercept = self.header.calibration
        logits = first_weight * first.logits[kept] + second_weight * second.logits + intercept
        scores = probabilities(logits)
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
        answers, anchors = [], []
        for index, level in enumerate(map(_padded, levels[finest:]), finest):
            scale, rows = 2**index, max(_BAND_PIXELS // level.shape[1] // CELL, 8) * CELL
            for top in range(0, len(level), rows):
                check()
                start = max(top - _BAND_OVERLAP, 0)
                band = self._proposer(level[None, start : top + rows + _BAND_OVERLAP])[0]
                cells = band[:, (top - start) // CELL :][:, : rows // CELL]
                ys, xs = np.nonzero(cells[0] >= least)
                answers.append(cells[:, ys, xs])
                for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
                    centre = complex(x * CELL, y * CELL + top) + CELL_CENTRE
                    anchors.append((centre * scale, PROPOSED_HEIGHT * scale))
        found = np.concatenate(answers, axis=1).T
        frames = _moved(np.array(anchors, np.complex64).reshape(-1, 2), found)
        return np.asarray(frames[distinct(frames, found[:, 0])])

    def look(self, levels: list[Pixels], frames: Array, check: Check = never_cancel) -> Look:
        """Scores and refines each frame, from a crop about it."""
        answers = np.empty((len(frames), REFINEMENT_OUTPUTS), np.float32)
        for start in range(0, len(frames), _BATCH):
            check()
            batch = slice(start, start + _BATCH)
            answers[batch] = self._refiner(cut_crops(levels, frames[batch]))
        points = frames[:, :1] + frames[:, 1:] * as_complex(answers[:, 6:].reshape(-1, 5, 2))
        return Look(answers[:, 0], _moved(frames, answers), np.exp(answers[:, 5]), points)


def pyramid(picture: Pixels) -> list[Pixels]:
    """Down to a level in which a face that overflows the picture is small enough."""
    return halvings(picture, PROPOSED_HEIGHT)


def cut_crops(levels: list[Pixels], frames: Array) -> Pixels:
    """Each from the coarsest level that has at least one pixel for each of the crop's."""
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


def probabilities(logits: Array) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2), np.float32)


def _moved(frames: Array, answers: Floats) -> Array:
    """The frames that a network's answers describe, each relative to one of `frames`."""
    moved = answers[:, 1:5].copy().view(np.complex64)  # the shift, and the logarithm of the turn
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


def _network(graph: Array, side: int, answer_shape: tuple[int, ...]) -> Callable[[Pixels], Floats]:
    """A graph as a function, after a trial on one square picture."""
    session = open_session(graph.tobytes())

    def run(pictures: Pixels) -> Floats:
        answers: Floats = session.run([OUTPUT], {INPUT: pictures})[0]
        return answers

    try:
        fits = run(np.zeros((1, side, side), np.uint8)).shape == (1, *answer_shape)
    except Exception:  # onnxruntime's errors share no narrower base
        fits = False
    if not fits:
        raise ModelError("a network does not have a face detector's inputs and outputs")
    return run

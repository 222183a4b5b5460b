"""Labelling close crops of faces with a model of ours, which copes with profiles."""

import cv2
import numpy as np

from facepin.aligner import Aligner
from facepin.derived.pose import landmarks_3d
from facepin.errors import OptionError
from facepin.geometry import Array, Pixels, as_complex, as_pairs
from facepin_trainer.labelling.consensus import Label, agree
from facepin_trainer.labelling.mapping import mirror_points

_FACE_IN_CROP = 0.72  # of its side
_LEAST_SCORE = 0.5
_FACE_SIZE = 0.62  # the distance between the outer eye corners, over the side of the face
# Turns and changes of size, as complex factors; and shifts, in sides of the face.
_JITTERS = np.array([1.06 + 0.1j, 0.95 - 0.1j, 1.12 - 0.04j]), np.array([0.02, -0.02, 0.02j])


class Teacher:
    def __init__(self, aligner: Aligner) -> None:
        if not aligner.is_ibug68 or aligner.model.confidence_head is None:
            raise OptionError(f"the teacher {aligner.name} must give 68 face points and a score")
        self._aligner = aligner

    def __call__(self, image: Pixels) -> list[Label | None]:
        return [self._label(image)]

    def _label(self, image: Pixels) -> Label | None:
        """The mean of several fits, mirrored ones too; None if the teacher doubts them."""
        grey: Array = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        height, width = grey.shape
        middle, half = np.array([width - 1, height - 1]) / 2, _FACE_IN_CROP * max(grey.shape) / 2
        first = self._aligner.fit(grey, [*middle - half, *middle + half], effort="best").landmarks[
            0
        ]
        shape, side = as_complex(first), float(np.sqrt(np.ptp(first, axis=0).prod()))
        turns, shifts = _JITTERS
        starts = as_pairs(
            (shape - shape.mean()) * turns[:, None] + shape.mean() + side * shifts[:, None]
        )

        def mirrored(shapes: Array) -> Array:
            return np.array([np.add(mirror_points(each), (width - 1, 0)) for each in shapes])

        if not (abs(starts.mean(axis=1) - middle) < middle).all():
            return None
        plain = self._aligner.fit(grey, previous=starts[:2], effort="best")
        other = self._aligner.fit(grey[:, ::-1], previous=mirrored(starts[1:]), effort="best")
        if (
            np.mean([face.score or 0 for fits in (plain, other) for face in fits.faces()])
            < _LEAST_SCORE
        ):
            return None
        guesses = np.full((4, 70, 3), np.nan)
        guesses[:, :68, :2] = np.concatenate([plain.landmarks, mirrored(other.landmarks)])
        mean = guesses[:, :68, :2].mean(axis=0)
        head = landmarks_3d(mean)
        scale = mean[17:].std(axis=0).sum() / head[17:, :2].std(axis=0).sum()  # without the jaw
        guesses[:, :68, 2] = scale * head[:, 2]
        return agree(image, guesses, _FACE_SIZE * side, np.empty((0, 0, 3)))

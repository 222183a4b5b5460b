"""Steadying landmarks without lag.

Averaging over time makes points trail a moving face. So the last frame's points are first carried
along by the picture's own motion, which optical flow measures far more finely than a model places
a point. Only what remains, the model's noise, is averaged; a larger difference, such as a blink,
passes at once.
"""

import cv2
import numpy as np

from facepin.arrays import Array, Floats, Pixels
from facepin.resampling import resample

_PATCH = 128  # pixels
_FACE_IN_PATCH = 80
_LEAST_GAIN = 0.1
_NOISE = 0.015  # of the face's size: a difference this large is half believed


def face_size(landmarks: Array) -> float:
    return max(float(np.ptp(landmarks, axis=0).max()), 1.0)


class Motion:
    """Remembers how a face looked in one frame, to find where it has gone in the next."""

    def __init__(self, frame: Pixels, landmarks: Floats) -> None:
        self._scale = _FACE_IN_PATCH / face_size(landmarks)
        middle = (landmarks.min(axis=0) + landmarks.max(axis=0)) / 2
        self._shift = _PATCH / 2 - self._scale * middle
        self._points = landmarks * self._scale + self._shift
        self._before = self._patch(frame)

    def carry(self, frame: Pixels) -> Floats:
        """The remembered landmarks, moved as the face as a whole has moved."""
        # Drawn inwards, so that points on the outline follow the face and not the background.
        probes = self._points[:: len(self._points) // 32 + 1] * 0.8 + _PATCH / 2 * 0.2
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            self._before, self._patch(frame), probes, probes.copy(), winSize=(16, 16), maxLevel=2
        )
        found = found.ravel() == 1
        points = self._points
        if found.sum() >= 3:
            motion, _ = cv2.estimateAffinePartial2D(
                probes[found], moved[found], ransacReprojThreshold=0.5, maxIters=50
            )
            if motion is not None:
                points = points @ motion[:, :2].T + motion[:, 2]
        return np.asarray((points - self._shift) / self._scale, np.float32)

    def _patch(self, frame: Pixels) -> Array:
        matrix = np.column_stack([np.eye(2) * self._scale, self._shift])
        patch = resample(frame, matrix, _PATCH, cv2.BORDER_REPLICATE)
        return patch if patch.ndim == 2 else cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)


def steady(expected: Floats, measured: Floats) -> Floats:
    """Move each expected point towards the measured one: a little, unless they differ much."""
    difference = measured - expected
    surprise = ((difference**2).sum(axis=1) / (_NOISE * face_size(measured)) ** 2) ** 2
    gain = _LEAST_GAIN + (1 - _LEAST_GAIN) * surprise / (1 + surprise)
    return np.asarray(expected + gain[:, None] * difference, np.float32)

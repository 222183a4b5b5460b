"""Smoothing landmarks without lag.

Averaging over time makes points trail a moving face. So a Kalman filter first predicts each point,
by moving it with the whole face. Optical flow measures that motion far more precisely than a model
places a point. The filter then blends the prediction with the model's new point. Where the pixels
around a point have only moved with the face, the difference is the model's noise and is averaged
away. Where they have changed, as in a blink, the new point gets most of the weight.
"""

import math
from functools import cache
from types import ModuleType

import numpy as np

from facepin.geometry import Floats, Pixels, box_around

# The flow runs on a patch: a small, subsampled grey copy of the frame around the face.
_LARGEST_FACE_IN_PATCH = 64  # Pixels. A larger face is subsampled to at most this size.
_PATCH_PER_FACE = 1.4  # The patch's side, relative to the face's size.
_SMALLEST_PATCH = 32  # Pixels.
_MAX_DRIFT = 0.08  # The patch is centred again once the face has moved this fraction of its size.


@cache
def kernels() -> ModuleType:
    """Import the flow's kernels on first use, so that photos never wait for them to compile."""
    from facepin.tracking import flow

    return flow


class Smoother:
    """One face's Kalman filter. For each frame (H, W, channels), call `predict`, then `correct`.

    `details` are further points, such as the lids' and the pupils. They are filtered in the same
    way, and have no effect on the landmarks.

    Attributes:
        box: The landmarks' bounding box at the last call of `correct`.
    """

    _patch: Floats
    _next_patch: Floats
    _spare: Floats

    def __init__(self, frame: Pixels, landmarks: Floats, details: Floats | None = None) -> None:
        self._count, self.box = len(landmarks), box_around(landmarks)
        self._points = np.concatenate([landmarks] if details is None else [landmarks, details])
        self._variance = np.full(len(self._points), kernels().START_VARIANCE, np.float32)
        self._sums = np.empty((4, 5))
        self._place_patch(frame)

    @property
    def points(self) -> Floats:
        """The latest landmarks, (points, 2)."""
        return self._points[: self._count]

    def __setstate__(self, state: dict[str, object]) -> None:
        # joblib and Ray unpickle arrays as read-only, and the kernels write to these.
        for name, value in state.items():
            setattr(self, name, np.array(value) if isinstance(value, np.ndarray) else value)

    def predict(self, frame: Pixels) -> float:
        """Move `points` by the face's motion since the last frame.

        Returns the correlation of the face's detail between the two frames, from -1 to 1.
        """
        before, now, step = self._patch, self._next_patch, self._step
        self._patch, self._next_patch = now, before
        kernels().cut_patch(frame, self._left, self._top, step, now, self._spare)
        # A patch's pixel is the mean of up to four of the frame's, half a step apart.
        corner = complex(self._left, self._top) + step // 2 * (0.5 + 0.5j)
        state = self.box, self._points, self._variance, self._spare, self._sums
        return float(kernels().predict(before, now, corner, step, *state))

    def is_inside(self, frame: Pixels) -> bool:
        """Whether the centroid of the points lies in the frame."""
        x, y = (self.points.sum(axis=0) / len(self.points)).tolist()
        return bool(0 <= x < frame.shape[1] and 0 <= y < frame.shape[0])

    def correct_details(self, measured: Floats) -> None:
        """Smooth the further points in place. Call it before `correct`."""
        rest = np.s_[self._count :]
        kernels().correct(measured, True, self._points[rest], self._variance[rest], self.box.copy())

    def correct(self, frame: Pixels, measured: Floats, smooth: bool) -> None:
        """Update the filter with the model's landmarks, and if `smooth`, smooth those in place."""
        kernels().correct(measured, smooth, self.points, self._variance, self.box)
        pairs = zip(self.box.tolist(), self._box_at_placement, strict=True)
        drift = max(abs(new - old) for new, old in pairs)
        if drift > _MAX_DRIFT * self._size:
            self._place_patch(frame)

    def _place_patch(self, frame: Pixels) -> None:
        """Centre the patch on the face, choose its scale, and fill it from `frame`."""
        self._box_at_placement = x1, y1, x2, y2 = self.box.tolist()
        self._size = max(x2 - x1, y2 - y1, 1)
        self._step = step = math.ceil(self._size / _LARGEST_FACE_IN_PATCH)
        side = max(math.ceil(_PATCH_PER_FACE * self._size / step), _SMALLEST_PATCH)
        self._left = round((x1 + x2 - side * step) / 2)
        self._top = round((y1 + y2 - side * step) / 2)
        self._patch, self._next_patch, self._spare = np.empty((3, side, side), np.float32)
        kernels().cut_patch(frame, self._left, self._top, step, self._patch, self._spare)

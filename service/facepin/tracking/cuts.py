"""Detecting scene cuts in a video. After a cut, a face in the same place is a different person."""

import numpy as np

from facepin.geometry import Array, Pixels

_THUMBNAIL_SIDE = 24
# A new scene changes at least half of the thumbnail's pixels by more than 16 grey levels, and its
# correlation with the previous thumbnail is under 0.6.
_CHANGED_LEVELS, _CHANGED_SHARE, _SAME_SCENE_CORRELATION = 16, 0.5, 0.6
# The correlation of a face's fine detail between two frames is over 0.9 unless the head turns
# quickly. Between two people who pose alike in one studio, it is mostly under 0.7.
_SAME_FACE_CORRELATION = 0.85
# A face's change, 1 - correlation, is sudden if it is 8 times the recent change. The record of the
# recent change decays by 0.8 in each frame.
_SUDDEN_RATIO, _DECAY = 8, 0.8


class SceneCutDetector:
    """Compares each frame with the one before it. Call `add_frame` for every frame, in order."""

    def __init__(self) -> None:
        self._before: Array = np.zeros(0)
        self._now = self._before
        self._recent_change: float | None = None  # None if the last frame had no face to compare.

    def add_frame(self, frame: Pixels) -> None:
        down, across = (side // _THUMBNAIL_SIDE + 1 for side in frame.shape[:2])
        self._before = self._now
        self._now = frame[::down, ::across, frame.shape[2] // 2].astype(int)

    def is_new_scene(self) -> bool:
        """Whether most of the picture has changed, and not just by a pan or a change of light."""
        before, now = self._before, self._now
        if before.shape != now.shape:
            return True
        if np.mean(abs(now - before) > _CHANGED_LEVELS) < _CHANGED_SHARE:
            return False
        covariance = np.mean((now - now.mean()) * (before - before.mean()))
        return bool(covariance < _SAME_SCENE_CORRELATION * now.std() * before.std())

    def appearance_changed(self, correlations: list[float]) -> list[bool]:
        """For each tracked face, whether something else has taken its place.

        `correlations` compare each face with its look in the last frame; see `Smoother.predict`.
        """
        # A head turn or a passing hand changes a face gradually. So unless the whole scene is new,
        # a low correlation means a cut only if it comes suddenly.
        recent = self._recent_change
        limit = -1 if recent is None else min(_SAME_FACE_CORRELATION, 1 - _SUDDEN_RATIO * recent)
        if min(correlations, default=1) < _SAME_FACE_CORRELATION and self.is_new_scene():
            limit = _SAME_FACE_CORRELATION
        self._recent_change = (
            max(1 - max(correlations), _DECAY * (recent or 0)) if correlations else None
        )
        return [correlation < limit for correlation in correlations]

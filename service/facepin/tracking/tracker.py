"""Which faces are in a video now, and which of the earlier ones each of them is."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from facepin.aligner import Aligner, Face
from facepin.arrays import Array, Floats, Pixels
from facepin.detection import Detector
from facepin.errors import OptionError
from facepin.tracking.steadying import Motion, steady

_SAME_FACE_OVERLAP = 0.3
_MERGED_OVERLAP = 0.6
_REMEMBERED_FRAMES = 30


@dataclass(frozen=True)
class TrackedFace:
    id: int
    box: Floats  # around the landmarks
    landmarks: Floats
    score: float | None
    point_scores: Floats | None


@dataclass(frozen=True)
class _Track:
    face: TrackedFace
    motion: Motion
    frame: int  # the last in which it was seen


class Tracker:
    """Follows the faces of one video. Give it the frames in order, from one thread at a time.

    The detector runs every `detect_every` frames, and at once when a face has been lost or none
    is in view; `detection` holds options of `Detector.detect`. A face is dropped when its score
    falls below `min_score`, and has its old id again if it returns to the same place soon.
    """

    def __init__(
        self,
        aligner: Aligner,
        detector: Detector | None = None,
        *,
        detect_every: int = 10,
        min_score: float = 0.3,
        smooth: bool = True,
        point_scores: bool = False,
        max_faces: int | None = None,
        **detection: Any,
    ) -> None:
        if detect_every < 1:
            raise OptionError(f"detect_every must be at least 1, not {detect_every}")
        if not 0 <= min_score <= 1:
            raise OptionError(f"min_score must be from 0 to 1, not {min_score}")
        self._aligner, self._detector = aligner, detector
        self._detect_every, self._min_score = detect_every, min_score
        self._smooth, self._point_scores = smooth, point_scores
        self._max_faces, self._detection = max_faces, detection
        self._ids = itertools.count(1)
        self._frame = -1
        self._tracks: dict[int, _Track] = {}

    def update(self, frame: Pixels, boxes: ArrayLike | None = None) -> list[TrackedFace]:
        """The faces in the next frame, by id. `boxes` stand in for the detector on this frame."""
        if boxes is None and self._detector is None and self._frame < 0:
            raise OptionError("without a detector, tracking needs boxes for the first frame")
        now = self._frame + 1
        in_view = [track for track in self._tracks.values() if track.frame == self._frame]
        faces = self._follow(frame, in_view)
        if boxes is not None:
            faces = self._merge(faces, self._align(frame, boxes))
        elif self._detector and (now % self._detect_every == 0 or len(faces) < (len(in_view) or 1)):
            found = self._detector.detect(frame, max_faces=self._max_faces, **self._detection)
            starts = self._align(frame, found.boxes, five_points=found.five_points)
            faces = self._merge(faces, starts)

        self._frame = now
        self._tracks = {
            key: track
            for key, track in self._tracks.items()
            if now - track.frame < _REMEMBERED_FRAMES
        } | {face.id: _Track(face, Motion(frame, face.landmarks), now) for face in faces}
        return sorted(faces, key=lambda face: face.id)

    def _align(self, frame: Pixels, boxes: Any = None, **start: Floats) -> list[Face]:
        return self._aligner.align(frame, boxes, point_scores=self._point_scores, **start)

    def _is_good(self, face: Face) -> bool:
        return face.score is None or face.score >= self._min_score

    def _follow(self, frame: Pixels, tracks: list[_Track]) -> list[TrackedFace]:
        """The last frame's faces that are still there."""
        expected = {track.face.id: track.motion.carry(frame) for track in tracks}
        expected = {key: points for key, points in expected.items() if _is_in(frame, points)}
        if not expected:
            return []
        fits = self._align(frame, previous=np.stack(list(expected.values())))
        faces: list[TrackedFace] = []
        for (key, points), fit in zip(expected.items(), fits, strict=True):
            landmarks = steady(points, fit.landmarks) if self._smooth else fit.landmarks
            # When one face passes behind another, both tracks can end up on the front one.
            if self._is_good(fit) and _nearest(landmarks, faces, _MERGED_OVERLAP) is None:
                faces.append(_tracked(key, landmarks, fit))
        return faces

    def _merge(self, followed: list[TrackedFace], starts: list[Face]) -> list[TrackedFace]:
        """Add the faces among `starts` that are not being followed."""
        # A model without a score cannot tell that it has slid off a face, so it starts afresh.
        faces = [face for face in followed if face.score is not None]
        for start in filter(self._is_good, starts):
            if len(faces) == self._max_faces:
                break
            if _nearest(start.landmarks, faces, _SAME_FACE_OVERLAP) is None:
                taken = {face.id for face in faces}
                lost = [track.face for key, track in self._tracks.items() if key not in taken]
                earlier = _nearest(start.landmarks, lost, _SAME_FACE_OVERLAP)
                key = earlier.id if earlier else next(self._ids)
                faces.append(_tracked(key, start.landmarks, start))
        return faces


def _tracked(key: int, landmarks: Floats, fit: Face) -> TrackedFace:
    return TrackedFace(key, _bounds(landmarks), landmarks, fit.score, fit.point_scores)


def _bounds(landmarks: Floats) -> Floats:
    return np.concatenate([landmarks.min(axis=0), landmarks.max(axis=0)])


def _is_in(frame: Pixels, landmarks: Floats) -> bool:
    centre = landmarks.mean(axis=0)
    return bool(((centre >= 0) & (centre < frame.shape[1::-1])).all())


def _nearest(landmarks: Floats, faces: list[TrackedFace], least: float) -> TrackedFace | None:
    """The face that overlaps these landmarks most, if by at least `least` of their union."""
    if not faces:
        return None
    box, boxes = _bounds(landmarks), np.stack([face.box for face in faces])
    shared = _area(np.maximum(box[:2], boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:]))
    union = _area(box[:2], box[2:]) + _area(boxes[:, :2], boxes[:, 2:]) - shared
    overlaps = shared / np.maximum(union, 1e-9)
    return faces[overlaps.argmax()] if overlaps.max() >= least else None


def _area(low: Array, high: Array) -> Array:
    return np.asarray((high - low).clip(0).prod(axis=-1))

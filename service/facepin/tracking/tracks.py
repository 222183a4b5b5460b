"""The tracks of a video: following faces from frame to frame, and giving each a lasting id."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from facepin.aligner import Fits
from facepin.errors import OptionError
from facepin.geometry import Array, Pixels, box_around, checked_image, overlaps
from facepin.pipeline.locator import FittedFaces, LazyImage, Locator
from facepin.pipeline.options import TrackOptions
from facepin.tracking.cuts import SceneCutDetector
from facepin.tracking.smoother import Smoother, kernels

# An overlap is the intersection over union of two boxes.
_SAME_FACE_OVERLAP = 0.3  # A new fit that overlaps a track this much shows the same person.
_SAME_FIT_OVERLAP = 0.6  # Two fits that overlap this much are duplicates.
_REMEMBERED_FRAMES = 30  # For so many frames, a lost face can return and keep its id.
_DOUBTFUL_SCORE = 0.5  # A whole-image model searches again if its track scores less.
# Detectors can mistake an ear for a small face. A detection may be an ear if it is under half the
# size of another face, and their centres are less than 0.9 of that face's size apart.
_MAX_EAR_SIZE, _MAX_EAR_DISTANCE = 0.5, 0.9
_SURE_FACE_SCORE = 0.8  # A face whose detection score times fit score reaches this is never an ear.


@dataclass(slots=True, eq=False)
class _Track:
    id: int
    smoother: Smoother
    last_frame: int = 0
    appearance_changed: bool = False  # True if this frame shows something else in its place.


class Tracks:
    """One video's tracks. Each is aligned from its last position, and the detector adds new ones.

    Attributes:
        frame: The number of frames so far.
        truncated: Whether the last search found faces that were left out because of `max_boxes`.
    """

    def __init__(self, locator: Locator, options: TrackOptions) -> None:
        self._locator, self._options = locator, options
        self._has_one_object = locator.aligner.card.whole_image
        self._ids, self._cuts = itertools.count(1), SceneCutDetector()
        self._in_view: list[_Track] = []
        self._lost: list[_Track] = []
        self.frame, self.truncated = 0, False

    def __len__(self) -> int:
        return len(self._in_view)

    def advance(self, image: LazyImage, boxes: ArrayLike | None) -> tuple[list[int], Fits]:
        """Process the next frame, and return its faces' ids in ascending order, with their fits.

        `boxes`, if given, take the place of detection. Each fit's box is its points' bounding box.
        """
        locator, frame = self._locator, checked_image(image.pixels())
        if boxes is None and not locator.can_search and self.frame == 0:
            raise OptionError("without a detector, tracking needs boxes for the first frame")
        kernels()  # Load them now, because callers expect only the first frame to be slow.
        # Fit the given boxes first, so that an invalid box raises before any state has changed.
        found = None if boxes is None else locator.fit(image, boxes)
        self._cuts.add_frame(frame)
        tracks, fits = self._follow(image, frame)
        lost = self._lost + [track for track in self._in_view if track not in tracks]
        if lost and self._cuts.is_new_scene():
            lost = []
        if found is None and locator.can_search and self._is_search_due(tracks, fits):
            found = locator.search(image)
        if found:
            self.truncated = found.truncated
            tracks, fits = self._merge(frame, tracks, fits, found, lost)

        ids = [track.id for track in tracks]
        if ids != sorted(ids):
            order = sorted(range(len(ids)), key=ids.__getitem__)
            tracks, fits, ids = [tracks[at] for at in order], fits.take(order), sorted(ids)
        for track in tracks:
            track.last_frame = self.frame
        for track in lost:
            track.appearance_changed = False
        self._in_view = tracks
        self._lost = [track for track in lost if self.frame - track.last_frame < _REMEMBERED_FRAMES]
        self.frame += 1
        return ids, fits

    def _is_search_due(self, followed: list[_Track], fits: Fits) -> bool:
        """Search at once if a face is lost, replaced or absent, and otherwise at intervals."""
        if len(followed) < (len(self) or 1) or any(track.appearance_changed for track in followed):
            return True
        if self._has_one_object and fits.scores is not None:
            return bool(fits.scores[0] < _DOUBTFUL_SCORE)
        is_full = len(followed) == self._options.max_faces
        return self.frame % self._options.detect_every == 0 and not (
            is_full and fits.scores is not None
        )

    def _follow(self, image: LazyImage, frame: Pixels) -> tuple[list[_Track], Fits]:
        """Align each track from its predicted points, and return those that are still on a face."""
        correlations = [track.smoother.predict(frame) for track in self._in_view]
        tracks = []
        changes = self._cuts.appearance_changed(correlations)
        for track, has_changed in zip(self._in_view, changes, strict=True):
            track.appearance_changed = has_changed and not self._has_one_object
            # One point gives no scale to start a fit from, so such a model searches every frame.
            if track.smoother.is_inside(frame) and len(track.smoother.points) > 1:
                tracks.append(track)
        expected = [track.smoother.points for track in tracks]
        fits = self._locator.fit(image, None if tracks else [], expected or None).fits
        for face, track in enumerate(tracks):
            if self._is_good(fits, face):
                if track.appearance_changed:
                    track.id = next(self._ids)
                    track.smoother = Smoother(frame, fits.landmarks[face])
                track.smoother.correct(frame, fits.landmarks[face], self._options.smooth)
            fits.boxes[face] = track.smoother.box
        kept = self._good_and_distinct(fits)
        return [tracks[face] for face in kept], fits.take(kept)

    def _is_good(self, fits: Fits, face: int) -> bool:
        return fits.scores is None or fits.scores.item(face) >= self._options.min_score

    def _good_and_distinct(self, fits: Fits) -> list[int]:
        """The indices of the fits that reach `min_score` and do not duplicate an earlier one.

        Duplicates arise when one face passes behind another, and both tracks follow the front one.
        """
        good = [face for face in range(len(fits.boxes)) if self._is_good(fits, face)]
        if len(good) < 2:
            return good
        repeats = np.tril(overlaps(fits.boxes[good], fits.boxes[good]) >= _SAME_FIT_OVERLAP, -1)
        return [face for face, row in zip(good, repeats, strict=True) if not row.any()]

    def _merge(
        self,
        frame: Pixels,
        followed: list[_Track],
        fits: Fits,
        found: FittedFaces,
        lost: list[_Track],
    ) -> tuple[list[_Track], Fits]:
        """Start a track for each fit in `found` that is not of a face in `followed`.

        `lost` is updated in place: dropped tracks join it, and those found again leave it.
        """
        fresh = found.fits
        fresh.boxes = box_around(fresh.landmarks)
        candidates = self._good_and_distinct(fresh)
        overlap_matrix = overlaps(fits.boxes, fresh.boxes[candidates])
        # A model without a score cannot notice that it has drifted off a face, so its tracks stay
        # only if a fresh fit confirms them.
        stays = (overlap_matrix >= _SAME_FIT_OVERLAP).any(axis=1) | (fits.scores is not None)
        if self._has_one_object and fits.scores is not None and fresh.scores is not None:
            stays = fits.scores >= fresh.scores[0]
        rows = np.flatnonzero(stays).tolist()
        tracks = [followed[face] for face in rows]
        lost += [track for track in followed if track not in tracks]
        for face, overlap in zip(candidates, overlap_matrix[stays].T, strict=True):
            if (overlap >= _SAME_FACE_OVERLAP).any() or _may_be_an_ear(found, face, fits.boxes):
                continue
            if not self._may_start(found, face):
                continue
            if len(tracks) == (1 if self._has_one_object else self._options.max_faces):
                break
            if len(tracks) == self._locator.max_boxes:
                self.truncated = True
                break
            track_id = 1 if self._has_one_object else self._id_at(fresh.boxes[face], lost)
            tracks.append(_Track(track_id, Smoother(frame, fresh.landmarks[face])))
            rows.append(len(followed) + face)
        return tracks, fits.join(fresh).take(rows)

    def _may_start(self, found: FittedFaces, face: int) -> bool:
        """Starting a track needs a higher score than keeping one, as hair can pass for a face."""
        minimum, scores = self._options.min_score, found.fits.scores
        if found.detection_scores is None or scores is None:
            return True
        return bool(
            scores[face] * found.detection_scores[face] >= min(2 * minimum, (1 + minimum) / 2)
        )

    def _id_at(self, box: Array, lost: list[_Track]) -> int:
        """The id of the track that was lost at `box`, if it may be the same face, or a new id."""
        overlap = overlaps(box[None], np.reshape([track.smoother.box for track in lost], (-1, 4)))
        if overlap.max(initial=0) >= _SAME_FACE_OVERLAP:
            track = lost.pop(overlap.argmax())
            if not track.appearance_changed:
                return track.id
        return next(self._ids)


def _may_be_an_ear(found: FittedFaces, face: int, followed: Array) -> bool:
    """Whether a detection is doubtful, and as small and as close as an ear of another face."""
    if found.detection_scores is None:
        return False
    fit_score = 1 if found.fits.scores is None else found.fits.scores[face]
    if found.detection_scores[face] * fit_score >= _SURE_FACE_SCORE:
        return False
    boxes = np.concatenate([found.fits.boxes, followed])
    sizes, centres = (boxes[:, 2:] - boxes[:, :2]).max(axis=1), (boxes[:, :2] + boxes[:, 2:]) / 2
    is_near = np.linalg.norm(centres - centres[face], axis=1) < _MAX_EAR_DISTANCE * sizes
    return bool((is_near & (sizes[face] < _MAX_EAR_SIZE * sizes)).any())

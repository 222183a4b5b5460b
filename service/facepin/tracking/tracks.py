"""Which faces are in a video now, and which of the earlier ones each of them is."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from facepin.aligner import Fits
from facepin.errors import OptionError
from facepin.geometry import Array, Pixels, box_around, checked_image, overlaps
from facepin.pipeline.locator import FittedFaces, LazyImage, Locator, join_fits, take_fits
from facepin.pipeline.options import TrackOptions
from facepin.tracking.cuts import CutFinder
from facepin.tracking.smoother import Smoother, kernels

# Overlaps are the intersection over union of two boxes.
_SAME_FACE_OVERLAP = 0.3
_SAME_FIT_OVERLAP = 0.6
_REMEMBERED_FRAMES = 30
_DOUBTFUL_SCORE = 0.5
# Detectors take ears for small faces. These are in sizes of the face that the ear would be of.
_LARGEST_EAR, _FURTHEST_EAR = 0.5, 0.9
_SURE_OF_A_FACE = 0.8  # The product of its detection's score and its fit's.


@dataclass(slots=True, eq=False)
class _Track:
    id: int
    smoother: Smoother
    last_frame: int = 0
    is_unlike: bool = False  # Whether this frame shows something else in its place.


class Tracks:
    """One video's faces. Each is aligned from where it was, and a search adds new ones.

    Attributes:
        frame: The number of frames so far.
        truncated: Whether the last search found faces for which `max_boxes` left no room.
    """

    def __init__(self, locator: Locator, options: TrackOptions) -> None:
        self._locator, self._options = locator, options
        self._is_single = locator.aligner.card.whole_image
        self._ids, self._cuts = itertools.count(1), CutFinder()
        self._in_view: list[_Track] = []
        self._lost: list[_Track] = []
        self.frame, self.truncated = 0, False

    def __len__(self) -> int:
        return len(self._in_view)

    def advance(self, image: LazyImage, boxes: ArrayLike | None) -> tuple[list[int], Fits]:
        """The next frame's ids, in order, and fits. A fit's box is the one around its points."""
        locator, frame = self._locator, checked_image(image.pixels())
        if boxes is None and not locator.can_search and self.frame == 0:
            raise OptionError("without a detector, tracking needs boxes for the first frame")
        kernels()  # In the first frame, which is expected to be slow.
        # Before anything changes, so that a frame with a bad box counts for nothing.
        found = None if boxes is None else locator.fit(image, boxes)
        self._cuts.show(frame)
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
            tracks, fits, ids = [tracks[at] for at in order], take_fits(fits, order), sorted(ids)
        for track in tracks:
            track.last_frame = self.frame
        for track in lost:
            track.is_unlike = False
        self._in_view = tracks
        self._lost = [track for track in lost if self.frame - track.last_frame < _REMEMBERED_FRAMES]
        self.frame += 1
        return ids, fits

    def _is_search_due(self, followed: list[_Track], fits: Fits) -> bool:
        if len(followed) < (len(self) or 1) or any(track.is_unlike for track in followed):
            return True
        if self._is_single and fits.scores is not None:
            return bool(fits.scores[0] < _DOUBTFUL_SCORE)
        is_full = len(followed) == self._options.max_faces
        return self.frame % self._options.detect_every == 0 and not (
            is_full and fits.scores is not None
        )

    def _follow(self, image: LazyImage, frame: Pixels) -> tuple[list[_Track], Fits]:
        """The last frame's faces that are still there."""
        likenesses = [track.smoother.carry(frame) for track in self._in_view]
        tracks = []
        for track, is_unlike in zip(self._in_view, self._cuts.unlike(likenesses), strict=True):
            track.is_unlike = is_unlike and not self._is_single
            # A single point has no size by which to place the model, so it is searched for.
            if track.smoother.is_inside(frame) and len(track.smoother.points) > 1:
                tracks.append(track)
        expected = [track.smoother.points for track in tracks]
        fits = self._locator.fit(image, None if tracks else [], expected or None).fits
        for face, track in enumerate(tracks):
            if self._is_good(fits, face):
                if track.is_unlike:
                    track.id, track.smoother = (
                        next(self._ids),
                        Smoother(frame, fits.landmarks[face]),
                    )
                track.smoother.correct(frame, fits.landmarks[face], self._options.smooth)
            fits.boxes[face] = track.smoother.box
        kept = self._good_and_distinct(fits)
        return [tracks[face] for face in kept], take_fits(fits, kept)

    def _is_good(self, fits: Fits, face: int) -> bool:
        return fits.scores is None or fits.scores.item(face) >= self._options.min_score

    def _good_and_distinct(self, fits: Fits) -> list[int]:
        """When one face passes behind another, both tracks can end up on the front one."""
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
        """Add the fresh fits that are of new or lost faces. Those found again leave `lost`."""
        fresh = found.fits
        fresh.boxes = box_around(fresh.landmarks)
        candidates = self._good_and_distinct(fresh)
        shared = overlaps(fits.boxes, fresh.boxes[candidates])
        # A model without a score cannot tell that it has slid off a face: a fresh fit must agree.
        stays = (shared >= _SAME_FIT_OVERLAP).any(axis=1) | (fits.scores is not None)
        if self._is_single and fits.scores is not None and fresh.scores is not None:
            stays = fits.scores >= fresh.scores[0]
        rows = np.flatnonzero(stays).tolist()
        tracks = [followed[face] for face in rows]
        lost += [track for track in followed if track not in tracks]
        for face, overlap in zip(candidates, shared[stays].T, strict=True):
            if (overlap >= _SAME_FACE_OVERLAP).any() or _may_be_an_ear(found, face, fits.boxes):
                continue
            if not self._may_start(found, face):
                continue
            if len(tracks) == (1 if self._is_single else self._options.max_faces):
                break
            if len(tracks) == self._locator.max_boxes:
                self.truncated = True
                break
            key = 1 if self._is_single else self._id_at(fresh.boxes[face], lost)
            tracks.append(_Track(key, Smoother(frame, fresh.landmarks[face])))
            rows.append(len(followed) + face)
        return tracks, take_fits(join_fits(fits, fresh), rows)

    def _may_start(self, found: FittedFaces, face: int) -> bool:
        """A detection needs more to start a track than to keep one: hair can pass for a face."""
        least, scores = self._options.min_score, found.fits.scores
        if found.detection_scores is None or scores is None:
            return True
        return bool(scores[face] * found.detection_scores[face] >= min(2 * least, (1 + least) / 2))

    def _id_at(self, box: Array, lost: list[_Track]) -> int:
        """That of the face which was lost in this place, if it may be the same; or a new one."""
        overlap = overlaps(box[None], np.reshape([track.smoother.box for track in lost], (-1, 4)))
        if overlap.max(initial=0) >= _SAME_FACE_OVERLAP:
            track = lost.pop(overlap.argmax())
            if not track.is_unlike:
                return track.id
        return next(self._ids)


def _may_be_an_ear(found: FittedFaces, face: int, followed: Array) -> bool:
    """Whether a detection is doubtful, and as small and as close as an ear of another face."""
    if found.detection_scores is None:
        return False
    fit_score = 1 if found.fits.scores is None else found.fits.scores[face]
    if found.detection_scores[face] * fit_score >= _SURE_OF_A_FACE:
        return False
    boxes = np.concatenate([found.fits.boxes, followed])
    sizes, middles = (boxes[:, 2:] - boxes[:, :2]).max(axis=1), (boxes[:, :2] + boxes[:, 2:]) / 2
    is_near = np.linalg.norm(middles - middles[face], axis=1) < _FURTHEST_EAR * sizes
    return bool((is_near & (sizes[face] < _LARGEST_EAR * sizes)).any())

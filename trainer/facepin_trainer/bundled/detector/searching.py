"""Running the detector so far on its own training photos: for faces, and for its mistakes."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from facepin.detection.search import rescale
from facepin.detection.two_stage import Look, TwoStage, distinct, probabilities, pyramid
from facepin.geometry import Array, Pixels, as_matrix
from facepin.imaging.resample import resample
from facepin_trainer.bundled.detector.places import PROFILE_SHARE, places, shows_any

SecondOpinion = Callable[[Pixels], float]
"""The probability that a square RGB picture has a face in its middle, about a third as high."""

_LEAST_PROPOSAL = -5.0  # lower than in use, so that hard faces and near misses turn up
_MOST_MISTAKES = 100  # in one view of a scene
_LEAST_ASKED, _SPARE_ASKED = 0.01, 10  # which unlikely candidates get a second opinion
_OPINION_SIZE, _OPINION_SPAN = 128, 2.6
_USUAL_CROP = 0.5 + 0.47j, 0.85  # the frame of a close crop's face, in sides of the picture


def label_scene(
    detector: TwoStage, index: int, photo: Pixels, second_opinion: SecondOpinion
) -> Array:
    """An RGB photo's faces, on which both judges agree, and with a score of 0, doubtful places."""
    levels = pyramid(np.asarray(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), np.uint8))
    first = detector.look(levels, detector.propose(levels, _LEAST_PROPOSAL))
    look = detector.look(levels, first.frames)
    best = distinct(look.frames, look.logits)
    found = _as_places(index, look)[best]
    found = found[: _SPARE_ASKED + 3 * np.count_nonzero(found["score"] > 0.8)]
    found = found[found["score"] >= _LEAST_ASKED]
    ours = found["score"]
    theirs = np.array([second_opinion(_upright(photo, *frame)) for frame in found["frame"]])
    # The surer one judge is, the less sure the other has to be.
    is_face = theirs >= np.interp(ours, (0.05, 0.3, 0.95, 0.99), (0.72, 0.62, 0.55, 0.33))
    is_doubtful = (theirs > 0) | (ours >= 0.95)
    between_eyes = abs((look.points[:, 1] - look.points[:, 0]) / look.frames[:, 1])[best]
    shares = np.interp(between_eyes[: len(found)], (0.2, 0.3), (PROFILE_SHARE, 1))
    found["score"] = np.where(is_face, shares, 0)
    return np.asarray(found[is_face | is_doubtful])


def label_crop(detector: TwoStage, index: int, crop: Pixels) -> Array:
    """A close crop has a face, whatever the detector thinks: it only says where, if it can."""
    centre, height = _USUAL_CROP
    usual = np.array([[complex(centre.real * crop.shape[1], centre.imag * len(crop)), 0]])
    usual[0, 1] = height * len(crop)
    levels = pyramid(crop)
    look = detector.look(levels, detector.look(levels, usual.astype(np.complex64)).frames)
    return _as_places(index, look) if shows_any(look.frames, usual)[0] else places(index, usual)


def find_mistakes(
    detector: TwoStage, index: int, scene: Pixels, marks: Array | None, rng: Generator
) -> Array:
    """Proposals that show no face, with the refining network's scores.

    `marks` are the frames of the scene's faces and doubtful places. While those are unknown, the
    scene is only searched upside down, as it has no upright faces then.
    """
    found = []
    for turns in (2,) if marks is None else (0, int(rng.integers(1, 4))):
        scale = 0.5 ** rng.random()
        levels = pyramid(np.ascontiguousarray(np.rot90(rescale(scene, scale), turns)))
        proposed = detector.propose(levels, _LEAST_PROPOSAL)[:_MOST_MISTAKES]
        look = detector.look(levels, proposed)
        # A second look starts from the first one's answer, which is the most face-like view.
        is_tempting = look.logits > -3
        frames = np.concatenate([proposed, look.frames[is_tempting]])
        scores = probabilities(np.concatenate([look.logits, look.logits[is_tempting]]))
        frames[:, 0] -= complex(*levels[0].shape[::-1]) / 2
        frames *= 1j**turns / scale
        frames[:, 0] += complex(*scene.shape[::-1]) / 2
        mistakes = places(index, frames, scores)
        found.append(mistakes if marks is None else mistakes[~shows_any(frames, marks)])
    return np.concatenate(found)


def _as_places(index: int, look: Look) -> Array:
    """Without the points, which a network cannot learn from itself."""
    return places(index, look.frames, probabilities(look.logits))


def _upright(photo: Pixels, centre: complex, axis: complex) -> Pixels:
    turn = _OPINION_SIZE / (_OPINION_SPAN * axis)
    shift = (_OPINION_SIZE - 1) / 2 * (1 + 1j) - turn * (centre - (0.5 + 0.5j))
    return resample(photo, as_matrix(turn, shift).astype(np.float32), _OPINION_SIZE)

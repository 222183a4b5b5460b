"""Runs a partly trained detector on its training photos, to label faces and mine hard negatives."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from facepin.detection.search import rescale
from facepin.detection.two_stage import Refinement, TwoStage, distinct, pyramid
from facepin.geometry import Array, Pixels, as_matrix, sigmoid
from facepin.imaging.resample import resample
from facepin_trainer.bundled.detector.regions import PROFILE_WEIGHT, regions, shows_any

SecondOpinion = Callable[[Pixels], float]
"""Another model's probability that an RGB square shows a central face of a third its height."""

_MIN_PROPOSAL_LOGIT = -5.0  # Lower than at inference, so that hard faces are proposed too.
_MAX_NEGATIVES = 100  # The most that one pass over a scene may add.
# Besides the likely faces, this many candidates above this score get a second opinion.
_MIN_CHECKED_SCORE, _EXTRA_CHECKED = 0.01, 10
_OPINION_SIZE, _OPINION_SPAN = 128, 2.6
_USUAL_CROP = 0.5 + 0.47j, 0.85  # A close crop's usual face centre and height, in image sides.


def label_scene(
    detector: TwoStage, index: int, photo: Pixels, second_opinion: SecondOpinion
) -> Array:
    """The faces that both models see in an RGB photo, and uncertain regions with a score of 0."""
    levels = pyramid(np.asarray(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), np.uint8))
    first = detector.refine(levels, detector.propose(levels, _MIN_PROPOSAL_LOGIT))
    refined = detector.refine(levels, first.frames)
    best = distinct(refined.frames, refined.logits)
    found = _as_regions(index, refined)[best]
    found = found[: _EXTRA_CHECKED + 3 * np.count_nonzero(found["score"] > 0.8)]
    found = found[found["score"] >= _MIN_CHECKED_SCORE]
    ours = found["score"]
    theirs = np.array([second_opinion(_upright(photo, *frame)) for frame in found["frame"]])
    # The higher one model's score is, the lower the other's may be.
    is_face = theirs >= np.interp(ours, (0.05, 0.3, 0.95, 0.99), (0.72, 0.62, 0.55, 0.33))
    is_ignored = (theirs > 0) | (ours >= 0.95)
    between_eyes = abs((refined.points[:, 1] - refined.points[:, 0]) / refined.frames[:, 1])[best]
    weights = np.interp(between_eyes[: len(found)], (0.2, 0.3), (PROFILE_WEIGHT, 1))
    found["score"] = np.where(is_face, weights, 0)
    return np.asarray(found[is_face | is_ignored])


def label_crop(detector: TwoStage, index: int, crop: Pixels) -> Array:
    """Locates the face that a close crop is known to show, or else assumes the usual position."""
    centre, height = _USUAL_CROP
    usual = np.array([[complex(centre.real * crop.shape[1], centre.imag * len(crop)), 0]])
    usual[0, 1] = height * len(crop)
    levels = pyramid(crop)
    refined = detector.refine(levels, detector.refine(levels, usual.astype(np.complex64)).frames)
    return (
        _as_regions(index, refined)
        if shows_any(refined.frames, usual)[0]
        else regions(index, usual)
    )


def mine_negatives(
    detector: TwoStage, index: int, scene: Pixels, annotations: Array | None, rng: Generator
) -> Array:
    """Proposals that show no face, with the refining network's scores.

    `annotations` are the frames of the scene's faces and ignored regions. Until those are known,
    the scene is only searched upside down, where nothing can be an upright face.
    """
    found = []
    for turns in (2,) if annotations is None else (0, int(rng.integers(1, 4))):
        scale = 0.5 ** rng.random()
        levels = pyramid(np.ascontiguousarray(np.rot90(rescale(scene, scale), turns)))
        proposed = detector.propose(levels, _MIN_PROPOSAL_LOGIT)[:_MAX_NEGATIVES]
        refined = detector.refine(levels, proposed)
        # Refinement runs twice at inference, so the frames that it outputs are negatives too.
        is_face_like = refined.logits > -3
        frames = np.concatenate([proposed, refined.frames[is_face_like]])
        scores = sigmoid(np.concatenate([refined.logits, refined.logits[is_face_like]]))
        frames[:, 0] -= complex(*levels[0].shape[::-1]) / 2
        frames *= 1j**turns / scale
        frames[:, 0] += complex(*scene.shape[::-1]) / 2
        negatives = regions(index, frames, scores)
        found.append(
            negatives if annotations is None else negatives[~shows_any(frames, annotations)]
        )
    return np.concatenate(found)


def _as_regions(index: int, refined: Refinement) -> Array:
    """Leaves out the five points, since a network learns nothing from its own predictions."""
    return regions(index, refined.frames, sigmoid(refined.logits))


def _upright(photo: Pixels, centre: complex, axis: complex) -> Pixels:
    turn = _OPINION_SIZE / (_OPINION_SPAN * axis)
    shift = (_OPINION_SIZE - 1) / 2 * (1 + 1j) - turn * (centre - (0.5 + 0.5j))
    return resample(photo, as_matrix(turn, shift).astype(np.float32), _OPINION_SIZE)

"""The 68 points, as the scheme describes them in words, from webmorph's 189."""

import numpy as np

from facepin.geometry import Array
from facepin_trainer.labelling.outline import evenly_spaced, evenly_spaced_jaw

WEBMORPH_POINTS = 189
_OUTLINE = [109, 185, 110, 186, 111, *range(125, 134), 114, 188, 113, 187, 112]
_CHIN = 129


def to_68_points(points: Array, nose_tip: Array, inner_mouth_corners: Array) -> Array:
    """webmorph marks neither the nose tip nor the inner mouth corners, so those are given."""
    between_eyes = points[[50, 51, 56, 57]].mean(axis=0)
    under_nose = (points[55] + points[[170, 172]].mean(axis=0)) / 2
    return np.vstack(
        [
            evenly_spaced_jaw(points[_OUTLINE], _OUTLINE.index(_CHIN)),
            _brow(points[71:76]),
            _brow(points[82:77:-1])[::-1],
            np.linspace(between_eyes, nose_tip, 4),
            np.linspace(points[64], under_nose, 3),
            np.linspace(under_nose, points[69], 3)[1:],
            _eye(points[[18, 19, 20, 21, 22]], points[[22, 30, 29, 28, 18]], points[0]),
            _eye(points[[23, 24, 25, 26, 27]], points[[27, 33, 32, 31, 23]], points[1]),
            points[[87, 88, 89, 90, 91, 92, 93, 108, 107, 106, 105, 104]],
            inner_mouth_corners[0],
            _inner_lip(points[96], inner_mouth_corners),
            inner_mouth_corners[1],
            _inner_lip(points[101], inner_mouth_corners[::-1]),
        ]
    )


def _brow(edge: Array) -> Array:
    """From the outer end inwards, along the top. The faintest of webmorph's tail is left off."""
    return evenly_spaced(np.vstack([(2 * edge[0] + edge[1]) / 3, edge[1:]]), 5)


def _eye(upper: Array, lower: Array, pupil: Array) -> Array:
    """The corners, and on each lid two points a third of the eye apart, about the pupil."""
    eye = np.vstack([evenly_spaced(upper, 4), evenly_spaced(lower, 4)[1:3]])
    width = eye[3] - eye[0]
    eye[[1, 2, 4, 5]] += width * ((pupil - eye[[0, 3]].mean(axis=0)) @ width) / (width @ width)
    return eye


def _inner_lip(middle: Array, corners: Array) -> Array:
    """Its middle, and a quarter of the way from there to each corner."""
    return np.array([(3 * middle + corners[0]) / 4, middle, (3 * middle + corners[1]) / 4])

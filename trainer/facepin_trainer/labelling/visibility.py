"""How likely each of the 68 points is to be hidden: turned away, or under a hat or dark glasses.

The mesh itself says nothing about either. These rules are rough, and a network that learns from
many such labels does better than they do.
"""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.special import expit

from facepin.geometry import Array, Pixels
from facepin.imaging.resample import resample
from facepin.schemes import IBUG68, MIRRORED_ORDER

# Each point's distance from the face's midline, in units of that between the outer eye corners.
_JAW = [0.8, 0.8, 0.77, 0.72, 0.64, 0.52, 0.38, 0.2]
_BROW, _EYE = [0.65, 0.54, 0.4, 0.27, 0.13], [0.5, 0.41, 0.3, 0.21, 0.3, 0.41]
_LATERAL = np.zeros(68)
_LATERAL[[*range(8), *range(17, 22), *range(36, 42)]] = [*_JAW, *_BROW, *_EYE]
_LATERAL[[48, 49, 50, 58, 59, 60, 61, 67]] = 0.32, 0.2, 0.08, 0.1, 0.2, 0.28, 0.12, 0.12
_LATERAL[[31, 32]] = 0.7  # as good as: the tip of the nose soon hides the far nostril
_LATERAL = _LATERAL[MIRRORED_ORDER] - _LATERAL  # negative on the left

_PATCH = 64  # pixels across the photo's part in which colours are compared
_CHEEKS = [(2, 31, 41), (14, 35, 46)]


def turned_away(across: Array) -> Array:
    """(68,) probabilities, from the unit vector across the head, whose z is away from us."""
    yaw = np.degrees(np.arcsin(np.clip(across[2], -1, 1)))
    limit = 62 - 45 * abs(_LATERAL)  # degrees
    return np.asarray(expit((yaw * np.sign(_LATERAL) - limit) / 4))


def covered(image: Pixels, points: Array) -> Array:
    """(68,) probabilities, from how unlike the cheek the skin beside each point looks.

    Only brows and eyes can be told in this way. Points outside the photo get NaN.
    """
    xy = points[:68, :2]
    down = xy[[48, 54]].mean(axis=0) - xy[IBUG68.eyes].mean(axis=0)
    colour_at = _colours(image, xy)
    chances = np.zeros(68)
    cheeks = colour_at(np.array([xy[list(corners)].mean(axis=0) for corners in _CHEEKS]))
    nose = colour_at(xy[[29]])[0]

    def unlikeness(spots: Array, cheek: Array) -> Array:
        differences = colour_at(spots)[:, None] - (cheek, nose)
        lightness = differences.mean(axis=2)
        hue = np.linalg.norm(differences - lightness[..., None], axis=2)
        return np.asarray((abs(lightness) + 2 * hue).min(axis=1))

    sides = [(range(17, 22), IBUG68.left_eye), (range(22, 27), IBUG68.right_eye)]
    for cheek, (brow, eye) in zip(cheeks, sides, strict=True):
        chances[brow] = expit((unlikeness(xy[brow] - 0.16 * down, cheek) - 1.2) / 0.2)
        # Dark glasses hide the skin all along the underside of the eye.
        under = unlikeness(xy[eye][[0, 5, 4, 3]] + 0.14 * down, cheek)
        chances[eye] = expit((np.sort(under)[1] - 0.85) / 0.1)
    outside = ((xy < -0.5) | (xy > np.subtract(image.shape[1::-1], 0.5))).any(axis=1)
    return np.where(outside, np.nan, chances)


def _colours(image: Pixels, xy: Array) -> Callable[[Array], Array]:
    """A function from spots to the logs of the red, green and blue around them."""
    side = 1.4 * float(np.ptp(xy, axis=0).max())
    matrix = np.column_stack([np.eye(2), side / 2 - (xy.min(axis=0) + xy.max(axis=0)) / 2])
    matrix *= _PATCH / side
    patch = cv2.blur(resample(image, matrix, _PATCH, cv2.BORDER_REPLICATE), (2, 2))

    def at(spots: Array) -> Array:
        x, y = (spots @ matrix[:, :2].T + matrix[:, 2] + 1).astype(int).clip(0, _PATCH - 1).T
        return np.asarray(np.log(patch[y, x] + 8.0))

    return at

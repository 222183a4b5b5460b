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

# The yaw, in degrees, at which each point on the far side goes out of sight. The jaw follows the
# outline for a while, and the nose soon hides a nostril and the inner corner of an eye.
_LIMITS = np.zeros(68)
_LIMITS[9:17], _LIMITS[22:27], _LIMITS[34:36] = 45, np.linspace(60, 20, 5), 25
_LIMITS[[42, 45]], _LIMITS[[43, 44, 46, 47]] = 35, 50
_LIMITS[[53, 54, 55, 64]], _LIMITS[[52, 56, 63, 65]] = 40, 50
_SIDES = np.sign(_LIMITS - _LIMITS[MIRRORED_ORDER])  # 0 on the midline, which always shows
_LIMITS = np.where(_SIDES, _LIMITS + _LIMITS[MIRRORED_ORDER], 90)

_PATCH = 64  # pixels across the photo's part in which colours are compared
_CHEEKS = [(2, 31, 41), (14, 35, 46)]


def turned_away(across: Array) -> Array:
    """(68,) probabilities, from the unit vector across the head, whose z is away from us."""
    yaw = np.degrees(np.arcsin(np.clip(across[2], -1, 1)))
    return np.asarray(expit((yaw * _SIDES - _LIMITS) / 4))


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

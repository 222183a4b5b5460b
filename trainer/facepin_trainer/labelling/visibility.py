"""Estimates which of the 68 points are hidden: by the head itself, a hat or dark glasses.

MediaPipe's mesh gives no visibility. These rules are rough, and a network that learns from many
such labels does better than they do.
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

_PATCH = 64  # Colours are compared in a copy of the face that is this many pixels across.
_CHEEKS = [(2, 31, 41), (14, 35, 46)]


def turned_away(across: Array) -> Array:
    """Each point's probability of self-occlusion, given the head's unit x axis in camera space."""
    yaw = np.degrees(np.arcsin(np.clip(across[2], -1, 1)))
    return np.asarray(expit((yaw * _SIDES - _LIMITS) / 4))


def covered(image: Pixels, points: Array) -> Array:
    """Each point's probability of occlusion, from how far the colour beside it is from skin's.

    This works for the brows and eyes only. Points outside the photo get NaN.
    """
    xy = points[:68, :2]
    down = xy[[48, 54]].mean(axis=0) - xy[IBUG68.eyes].mean(axis=0)
    colour_at = _colours(image, xy)
    chances = np.zeros(68)
    cheeks = colour_at(np.array([xy[list(corners)].mean(axis=0) for corners in _CHEEKS]))
    nose = colour_at(xy[[29]])[0]

    def colour_distance(spots: Array, cheek: Array) -> Array:
        differences = colour_at(spots)[:, None] - (cheek, nose)
        lightness = differences.mean(axis=2)
        hue = np.linalg.norm(differences - lightness[..., None], axis=2)
        return np.asarray((abs(lightness) + 2 * hue).min(axis=1))

    sides = [(range(17, 22), IBUG68.left_eye), (range(22, 27), IBUG68.right_eye)]
    for cheek, (brow, eye) in zip(cheeks, sides, strict=True):
        chances[brow] = expit((colour_distance(xy[brow] - 0.16 * down, cheek) - 1.2) / 0.2)
        # Dark glasses hide the skin all along the underside of the eye.
        under = colour_distance(xy[eye][[0, 5, 4, 3]] + 0.14 * down, cheek)
        chances[eye] = expit((np.sort(under)[1] - 0.85) / 0.1)
    return np.where(is_outside(image, xy), np.nan, chances)


def is_outside(image: Pixels, xy: Array) -> Array:
    return np.asarray(~((xy >= -0.5) & (xy <= np.subtract(image.shape[1::-1], 0.5))).all(axis=1))


def _colours(image: Pixels, xy: Array) -> Callable[[Array], Array]:
    """Returns a function that gives the log of the blurred RGB colour at positions in the image."""
    side = 1.4 * float(np.ptp(xy, axis=0).max())
    matrix = np.column_stack([np.eye(2), side / 2 - (xy.min(axis=0) + xy.max(axis=0)) / 2])
    matrix *= _PATCH / side
    patch = cv2.blur(resample(image, matrix, _PATCH, cv2.BORDER_REPLICATE), (2, 2))

    def at(spots: Array) -> Array:
        x, y = (spots @ matrix[:, :2].T + matrix[:, 2] + 1).astype(int).clip(0, _PATCH - 1).T
        return np.asarray(np.log(patch[y, x] + 8.0))

    return at

"""The face's curves as the camera sees them: the jaw line, the brows and the lips."""

import numpy as np
from scipy.interpolate import CubicSpline

from facepin.geometry import Array

# Each row runs from the mesh's rim towards the middle of the face. When the head turns, the rim
# goes out of sight and a later vertex of the row forms the outline.
_FIRST_SIDE = [
    (127, 34, 143, 35, 226),
    (234, 227, 116, 111, 117),
    (93, 137, 123, 50, 101),
    (132, 177, 147, 187, 205),
    (58, 215, 192, 207, 216),
    (172, 138, 214, 212, 57),
    (136, 135, 210, 202, 43),
    (150, 169, 211, 204, 106),
    (149, 170, 32, 194, 182),
    (176, 140, 208, 201, 83),
]
_CHIN = (152, 175, 199, 200, 18)
_SECOND_SIDE = [
    (356, 264, 372, 265, 446),
    (454, 447, 345, 340, 346),
    (323, 366, 352, 280, 330),
    (361, 401, 376, 411, 425),
    (288, 435, 416, 427, 436),
    (397, 367, 434, 432, 287),
    (365, 364, 430, 422, 273),
    (379, 394, 431, 424, 335),
    (378, 395, 262, 418, 406),
    (400, 369, 428, 421, 313),
]
ROWS = np.array([*_FIRST_SIDE, _CHIN, *_SECOND_SIDE[::-1]])
_SOFTNESS = 0.01  # The temperature, in face sizes, of the softmax over a row's vertices.
# The ear lies 0.8 face sizes behind the eye, and the mesh's rim only 0.57. The strip of cheek
# between them comes into view at a yaw of 15 degrees, whose sine is 0.26.
_STRIP_WIDTH, _STRIP_APPEARS = 0.23, 0.26
# Curves whose inner points mark no feature, and are just evenly spaced: brows, nostrils and lips.
_RUNS = [
    *([17, 18, 19, 20, 21], [22, 23, 24, 25, 26], [31, 32, 33], [33, 34, 35]),
    *([48, 49, 50], [52, 53, 54], [54, 55, 56, 57], [57, 58, 59, 48]),
]


def jaw_line(vertices: Array, size: float) -> Array:
    """The 17 jaw points of a mesh, (17, 3)."""
    rows = vertices[ROWS, :2]
    along = np.gradient(rows[:, :2].mean(axis=1), axis=0)
    outwards = along[:, ::-1] * (-1, 1) / np.linalg.norm(along, axis=1, keepdims=True)
    reach = np.einsum("rvc,rc->rv", rows, outwards) / (_SOFTNESS * size)
    shares = np.exp(reach - reach.max(axis=1, keepdims=True))
    outline = np.einsum("rvc,rv->rc", vertices[ROWS], shares / shares.sum(axis=1, keepdims=True))
    return evenly_spaced_jaw(outline, chin=len(_FIRST_SIDE))


def evenly_spaced_jaw(outline: Array, chin: int) -> Array:
    """Resamples an outline to 17 points, with `outline[chin]` in the middle and equal steps."""
    lengths = _lengths(outline)
    stops = np.interp(np.arange(17), (0, 8, 16), lengths[[0, chin, -1]])
    return np.asarray(CubicSpline(lengths, outline, bc_type="natural")(stops))


def evenly_spaced(curve: Array, count: int) -> Array:
    lengths = _lengths(curve)
    stops = np.linspace(0, lengths[-1], count)
    return np.asarray(CubicSpline(lengths, curve, bc_type="natural")(stops))


def as_drawn(points: Array) -> Array:
    """Respaces points, (..., 68, 2 or 3), evenly in the image, as human annotators do.

    On a turned face that differs from even spacing on the skin. The nose bridge is made straight.
    """
    drawn = points.copy()
    for run in _RUNS:
        steps = np.diff(points[..., run, :], axis=-2)
        lengths = np.linalg.norm(steps[..., None, :, :2], axis=-1).clip(1e-6)
        ends = lengths.cumsum(axis=-1)
        stops = np.linspace(0, 1, len(run))[:, None] * ends[..., -1:]
        drawn[..., run, :] = (
            points[..., run[:1], :] + (1 - (ends - stops) / lengths).clip(0, 1) @ steps
        )
    drawn[..., 27:31, :] = np.linspace(points[..., 27, :], points[..., 30, :], 4, axis=-2)
    return drawn


def _lengths(curve: Array) -> Array:
    """The cumulative length along a curve, in the image plane."""
    steps = np.linalg.norm(np.diff(curve[:, :2], axis=0), axis=1)
    # A spline needs rising lengths, even where two points coincide.
    return np.concatenate([[0], np.cumsum(np.maximum(steps, 1e-6))])


def to_the_ear(jaw: Array, sine_of_yaw: float, size: float) -> Array:
    """Moves the near side of a turned face's jaw line, (17, 3), out from the cheek.

    The mesh covers only the front of the head, and ends well before the ear. The strip of cheek
    behind it comes into view as the head turns. The yaw is positive if point 16 is the far one.
    """
    in_view = max(abs(sine_of_yaw) - _STRIP_APPEARS, 0) / (1 - _STRIP_APPEARS)
    from_chin = np.sign(sine_of_yaw) * (8 - np.arange(17))
    widths = size * _STRIP_WIDTH * in_view * (from_chin / 4).clip(0, 1)
    along = np.gradient(jaw[:, :2], axis=0)
    outwards = along[:, ::-1] * (-1, 1) / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-6)
    return np.asarray(jaw + np.insert(widths[:, None] * outwards, 2, 0, axis=1))

"""Procrustes analysis of labelled shapes.

Shapes are (..., P) arrays of complex numbers x + iy, with NaN for a missing point.
"""

import numpy as np

from facepin.geometry import Array, Floats
from facepin.schemes import IBUG68

_MAX_SHAPES_IN_MEAN = 2000


def as_complex(points: Array) -> Array:
    """Converts (..., 2) points to complex128, where `facepin.geometry` gives only complex64."""
    return points[..., 0].astype(np.float64) + 1j * points[..., 1]


def mean_of_present(values: Array, axis: int = -1) -> Array:
    """The mean of the values that are not NaN. Unlike np.nanmean, it does not warn if none is."""
    with np.errstate(invalid="ignore"):
        mean: Array = np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis)
    return mean


def centred(shapes: Array) -> Array:
    moved: Array = shapes - mean_of_present(shapes)[..., None]
    return moved


def radius(shapes: Array) -> Array:
    """The root mean square distance of the points from their centre."""
    size: Array = np.sqrt(mean_of_present(np.abs(centred(shapes)) ** 2))
    return size


def superimpose(shapes: Array, target: Array) -> Array:
    """Aligns each of (N, P) shapes to the (P,) target by translation, rotation and scaling."""
    shared = ~np.isnan(shapes + target)
    targets = np.where(shared, target, np.nan)
    moved = shapes - mean_of_present(np.where(shared, shapes, np.nan))[:, None]
    rotation = np.nansum(moved.conjugate() * centred(targets), axis=1)
    # The scale makes the radii equal. A least-squares scale would shrink a shape that fits badly.
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = radius(targets) / radius(np.where(shared, shapes, np.nan))
        factor = scale * np.exp(1j * np.angle(rotation))
        placed: Array = moved * factor[:, None] + mean_of_present(targets)[:, None]
    return placed


def mean_shape(points: Array) -> Array:
    """The (P,) Procrustes mean of (N, P, 2) points: centred, of radius 1, at the mean angle."""
    shapes = as_complex(points[:: 1 + len(points) // _MAX_SHAPES_IN_MEAN])
    with np.errstate(invalid="ignore", divide="ignore"):
        shapes = centred(shapes) / radius(shapes)[:, None]
        mean: Array = shapes[np.isnan(shapes).sum(axis=1).argmin()]
        for _ in range(4):
            placed = superimpose(shapes, mean)
            mean = centred(mean_of_present(placed, axis=0))
            mean = mean / radius(mean)
    mean_rotation = np.nansum(shapes * mean.conjugate())
    return np.asarray(mean * np.exp(1j * np.angle(mean_rotation)))


# In an upright face with iBUG's numbering, each of these sequences of points runs from left to
# right, or from top to bottom.
_LEFT_TO_RIGHT = [
    (2, 5, 8, 11, 14),
    (17, 19, 21, 22, 24, 26),
    (31, 33, 35),
    (36, 37, 38, 39, 42, 43, 44, 45),
    (41, 40, 47, 46),
    (48, 50, 52, 54),
    (59, 57, 55),
    (61, 63),
    (67, 65),
]
_TOP_TO_BOTTOM = [(19, 37), (24, 44), (27, 29, 33, 51, 57, 8), (0, 4, 7), (16, 12, 9)]


def is_ibug68(shapes: Floats) -> bool:
    """Whether (N, P, 2) shapes are faces with iBUG's 68 points, judged by their mean shape."""
    if shapes.shape[1] != len(IBUG68.point_names):
        return False
    mean = mean_shape(shapes)
    eye_line = mean[IBUG68.right_eye].mean() - mean[IBUG68.left_eye].mean()
    upright = mean * eye_line.conjugate()
    return all((np.diff(upright.real[list(run)]) > 0).all() for run in _LEFT_TO_RIGHT) and all(
        (np.diff(upright.imag[list(run)]) > 0).all() for run in _TOP_TO_BOTTOM
    )

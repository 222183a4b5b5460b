"""Finding shapes that are far from the rest, and the labelling mistake that would explain each."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from facepin.geometry import Array
from facepin_trainer.shapes import as_complex, mean_of_present, mean_shape, superimpose

_MIN_SAMPLES = 5
_MAX_MODES = 12
_MAX_SHAPES_FOR_MODES = 2000
# A point is out of place if its residual exceeds both this multiple of that point's median residual
# and this fraction of the shape's radius.
_FAR_IN_MEDIANS = 8.0
_FAR_IN_RADII = 0.12
_PARTNERS_TRIED = 16
_ROUNDS_FOR_MISSING_POINTS = 8


@dataclass(frozen=True)
class Outlier:
    sample: int
    severity: float
    """The largest residual among the shape's points, as a multiple of the limit for that point."""
    kind: Literal["mirrored", "swapped", "far"]
    points: tuple[int, ...] = ()
    """The indices of the two swapped points, or of the one that is out of place."""


def find_outliers(points: Array) -> list[Outlier]:
    """Returns the outliers among (N, P, 2) shapes, with the worst first."""
    mean = mean_shape(points)
    if len(points) < _MIN_SAMPLES or (~np.isnan(mean)).sum() < 3:
        return []
    shapes = as_complex(points)
    # Estimate the mean and the PCA modes from typical shapes only, so outliers cannot bias them.
    distance = _distance(superimpose(shapes, mean), mean)
    is_typical = distance <= 2 * np.median(distance)
    mean = mean_shape(points[is_typical])
    placed = superimpose(shapes, mean)
    distance = _distance(placed, mean)
    is_mirrored = (_distance(superimpose(shapes.conjugate(), mean), mean) < distance / 2) & (
        distance > max(3 * np.median(distance), _FAR_IN_RADII)
    )
    offsets = np.nan_to_num(placed - mean)
    residuals = np.abs(_pca_residuals(placed - mean, is_typical))
    residuals[np.isnan(placed - mean)] = np.nan
    medians = np.zeros(len(mean))
    is_labelled = ~np.isnan(residuals).all(axis=0)
    medians[is_labelled] = np.nanmedian(residuals[:, is_labelled], axis=0)
    excess = np.nan_to_num(residuals / np.maximum(_FAR_IN_MEDIANS * medians, _FAR_IN_RADII))
    outliers = []
    for sample in np.flatnonzero(is_mirrored | (excess.max(axis=1) > 1)).tolist():
        severity, worst = float(excess[sample].max()), int(excess[sample].argmax())
        suspects = np.union1d([worst], np.abs(offsets[sample]).argsort()[-2:])
        if is_mirrored[sample]:
            outliers.append(Outlier(sample, severity, "mirrored"))
        elif swap := _best_swap(suspects, shapes[sample], mean, distance[sample]):
            outliers.append(Outlier(sample, severity, "swapped", swap))
        else:
            outliers.append(Outlier(sample, severity, "far", (worst,)))
    return sorted(outliers, key=lambda outlier: -outlier.severity)


def _distance(placed: Array, mean: Array) -> Array:
    """The RMS distance of each of (N, P) aligned shapes from the mean."""
    return np.asarray(np.nan_to_num(np.sqrt(mean_of_present(np.abs(placed - mean) ** 2))))


def _pca_residuals(offsets: Array, is_typical: Array) -> Array:
    """Removes the main PCA modes, such as head pose, from (N, P) offsets from the mean shape."""
    is_missing = np.isnan(offsets).repeat(2, axis=1)
    flat = np.nan_to_num(offsets).view(np.float64)
    typical = np.flatnonzero(is_typical)
    typical = typical[:: 1 + len(typical) // _MAX_SHAPES_FOR_MODES]
    count = min(_MAX_MODES, len(typical) // 10, offsets.shape[1] // 4)
    # Impute missing points from the modes, iteratively, so that they do not distort the fit.
    for _ in range(_ROUNDS_FOR_MISSING_POINTS if is_missing.any() else 1):
        modes = np.linalg.svd(flat[typical], full_matrices=False)[2][:count]
        explained = flat @ modes.T @ modes
        flat = np.where(is_missing, explained, flat)
    return np.asarray((flat - explained).view(np.complex128))


def _best_swap(suspects: Array, shape: Array, mean: Array, distance: float) -> tuple[int, ...]:
    """Finds two points that seem to be swapped, of which one is among `suspects`, or returns ().

    A swap counts only if undoing it fits the mean better than dropping any one suspect does.
    """
    points = np.arange(len(shape))
    without = np.where(points == suspects[:, None], np.nan, shape)
    best, swap = 0.95 * min(_distance(superimpose(without, mean), mean).min(), distance), []
    for suspect in suspects.tolist():
        nearest = np.argsort(np.abs(superimpose(shape[None], mean)[0, suspect] - mean))
        partners = nearest[~np.isnan(shape + mean)[nearest]][:_PARTNERS_TRIED]
        swapped = np.tile(shape, (len(partners), 1))
        swapped[np.arange(len(partners)), partners] = shape[suspect]
        swapped[:, suspect] = shape[partners]
        after = _distance(superimpose(swapped, mean), mean)
        if after.min() < best:
            best, swap = after.min(), [suspect, int(partners[after.argmin()])]
    return tuple(sorted(swap))

"""Normalised mean error (NME): the distance from the labels, as a fraction of the object's size."""

from dataclasses import dataclass

import numpy as np

from facepin.errors import OptionError
from facepin.geometry import Array
from facepin.schemes import IBUG68, Scheme
from facepin_trainer.shapes import as_complex, mean_of_present

INTER_OCULAR = "inter-ocular"
INTER_PUPIL = "inter-pupil"
DIAGONAL = "diagonal"
NORMALISERS = (INTER_OCULAR, INTER_PUPIL, DIAGONAL)
BOX_DIAGONAL = "box diagonal"
"""The normaliser for a single point, which has no size. `lengths` takes the box as 1 by 1."""
FAILURE_THRESHOLD = 0.08


@dataclass(frozen=True)
class Summary:
    """Statistics of the samples' errors. All but `count` are fractions, not percentages."""

    count: int
    mean: float
    median: float
    auc: float
    failure_rate: float


def default_normaliser(scheme: Scheme | None, points: int = 0) -> str:
    if points == 1:
        return BOX_DIAGONAL
    return INTER_OCULAR if scheme == IBUG68 else DIAGONAL


def lengths(truth: Array, normaliser: str) -> Array:
    """The (N,) lengths that errors are divided by. A length is NaN if its points are missing."""
    if normaliser == BOX_DIAGONAL:
        return np.full(len(truth), np.sqrt(2))
    if normaliser not in NORMALISERS:
        raise OptionError(f"unknown normaliser {normaliser!r}: use {', '.join(NORMALISERS)}")
    if normaliser == DIAGONAL:
        length = np.abs(as_complex(np.fmax.reduce(truth, axis=1) - np.fmin.reduce(truth, axis=1)))
    elif truth.shape[1] != len(IBUG68.point_names):
        raise OptionError(f"the {normaliser} distance needs iBUG's 68 points: use {DIAGONAL}")
    elif normaliser == INTER_OCULAR:
        first, second = as_complex(truth[:, IBUG68.outer_eye_corners]).T
        length = np.abs(first - second)
    else:
        first, second = as_complex(IBUG68.five_points(truth)[:, :2]).T
        length = np.abs(first - second)
    return np.where(length > 0, length, np.nan)


def distances(predicted: Array, truth: Array) -> Array:
    """The (N, P) distances between two (N, P, 2) arrays, with NaN where a label is missing."""
    return np.asarray(np.abs(as_complex(predicted - truth)))


def errors(predicted: Array, truth: Array, normaliser: str) -> Array:
    """Returns the (N,) normalised mean errors of (N, P, 2) predictions.

    Missing points do not count. A sample whose normaliser cannot be measured gets NaN.
    """
    return np.asarray(mean_of_present(distances(predicted, truth)) / lengths(truth, normaliser))


def summarise(sample_errors: Array, threshold: float = FAILURE_THRESHOLD) -> Summary:
    """Summarises the errors that are not NaN.

    The AUC is the exact area under the cumulative error curve up to `threshold`, scaled to 0 to 1.
    """
    known = sample_errors[~np.isnan(sample_errors)]
    if not len(known):
        raise OptionError("no sample has the points that its error is normalised by")
    return Summary(
        count=len(known),
        mean=float(known.mean()),
        median=float(np.median(known)),
        auc=float(np.maximum(0, 1 - known / threshold).mean()),
        failure_rate=float((known > threshold).mean()),
    )

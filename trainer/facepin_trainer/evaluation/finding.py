"""Measures a model that finds its own objects in photos, without the labelled boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facepin.aligner import Aligner
from facepin.batch.runner import map_images
from facepin.geometry import Array
from facepin.imaging import read_image
from facepin_trainer.datasets import Sample
from facepin_trainer.datasets.dataset import group_by
from facepin_trainer.evaluation import metrics


class Finds(NamedTuple):
    scores: Array
    """The score of each answer."""
    errors: Array
    """Each answer's error as a share of its object's diagonal; NaN for a false answer."""


def find_objects(aligner: Aligner, samples: Sequence[Sample]) -> Finds:
    """An answer finds an object if its error is not a failure, and no better-scoring one did."""
    in_image = group_by(samples, lambda sample: sample.image)
    rows: dict[Path, list[tuple[float, float]]] = {path: [] for path in in_image}

    def search(path: Path) -> None:
        truth = np.stack([sample.points for sample in in_image[path]])
        is_found = np.zeros(len(truth), bool)
        for face in aligner.align(read_image(path).pixels):
            errors = metrics.errors(face.landmarks[None], truth, metrics.DIAGONAL)
            errors[is_found | np.isnan(errors)] = np.inf
            is_hit = errors.min() <= metrics.FAILURE_THRESHOLD
            is_found[errors.argmin()] |= is_hit
            rows[path].append((face.score or 0, errors.min() if is_hit else np.nan))

    list(map_images(search, in_image))
    return Finds(*np.reshape([row for each in rows.values() for row in each], (-1, 2)).T)

"""Keeping only some of a data set's points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facepin_trainer.datasets.dataset import Dataset, DatasetError, Finding, bounds


def select_points(dataset: Dataset, indices: Sequence[int]) -> Dataset:
    """Boxes stay those of the whole object, so that a model of the eyes takes face boxes."""
    indices = list(indices)
    if indices == list(range(len(dataset.point_names))):
        return dataset
    findings = list(dataset.findings)
    whole, selected = [], []
    for sample in dataset.samples:
        points = sample.points[indices]
        if np.isnan(points).all():
            topic = "left out: none of the selected points is labelled"
            findings.append(Finding("warning", topic, sample.source))
            continue
        box = None if dataset.whole_image else sample.box or bounds(sample.points)
        whole.append(sample)
        selected.append(replace(sample, points=points, box=box))
    if not selected:
        raise DatasetError("no sample has any of the selected points")
    return replace(
        dataset,
        samples=selected,
        point_names=[dataset.point_names[index] for index in indices],
        mirror_pairs=select_pairs(dataset.mirror_pairs, indices),
        scheme=None,
        findings=findings,
        all_points=replace(dataset, samples=whole),
    )


def select_pairs(
    pairs: list[tuple[int, int]] | None, indices: Sequence[int]
) -> list[tuple[int, int]] | None:
    """Mirror pairs, renumbered. None if a selected point's partner is not selected."""
    place = {point: index for index, point in enumerate(indices)}
    if pairs is None or any((first in place) != (second in place) for first, second in pairs):
        return None
    return [(place[first], place[second]) for first, second in pairs if first in place]

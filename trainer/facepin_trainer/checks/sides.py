"""Objects that lie either side up, such as tools, or fish that face both ways.

No rotation turns one side's shape into the other's. A model therefore learns one side, from images
that are flipped where need be, and then tries each photo both as it is and flipped.
"""

from dataclasses import replace

import numpy as np

from facepin.geometry import Array
from facepin_trainer.checks.mirroring import infer_mirror_pairs
from facepin_trainer.datasets import Dataset, Sample
from facepin_trainer.shapes import as_complex, mean_of_present, mean_shape, superimpose

# Fewer mirrored samples than this are more likely to be labelling mistakes.
_MIN_SHARE, _MIN_COUNT = 0.1, 3
# The two sides differ if a typical shape is this many times closer to its own side's mean.
_MIN_CONTRAST = 3.0


def is_two_sided(dataset: Dataset) -> bool:
    """Whether many of the labelled shapes are mirror images of the others."""
    dataset = dataset.all_points or dataset
    if dataset.has_face_scheme:
        return False
    is_mirrored, contrast = _sides(dataset)
    enough = max(_MIN_COUNT, _MIN_SHARE * len(is_mirrored))
    if contrast < _MIN_CONTRAST or is_mirrored.sum() < enough:
        return False
    # A symmetric object looks the same from both sides, so its labels have left and right swapped.
    return infer_mirror_pairs(replace(one_sided(dataset), mirror_pairs=None)) is None


def one_sided(dataset: Dataset) -> Dataset:
    """The data set with the samples of the rarer side flipped."""
    flags, _ = _sides(dataset.all_points or dataset)
    return with_flipped(dataset, flags)


def with_flipped(dataset: Dataset, flags: Array) -> Dataset:
    pairs = zip(dataset.samples, flags, strict=True)
    samples = [_flipped(sample) if flag else sample for sample, flag in pairs]
    return replace(dataset, samples=samples, all_points=None)


def side_distances(shapes: Array, mean: Array) -> Array:
    """How far complex shapes, and their mirror images, are from the aligned `mean`: (2, shapes)."""
    sides = (superimpose(each, mean) for each in (shapes, shapes.conjugate()))
    return np.nan_to_num([mean_of_present(abs(side - mean)) for side in sides])


def _sides(dataset: Dataset) -> tuple[Array, float]:
    """Flags the samples of the rarer side. Also returns how clearly the two sides differ."""
    points = dataset.shapes()
    shapes, present = as_complex(points), (~np.isnan(points[..., 0])).sum(axis=1)
    # Two points always match their own mirror image.
    if present.max() < 3:
        return np.zeros(len(shapes), bool), 0
    # The mean of both sides is a flattened shape, so one complete sample is the first reference.
    mean = shapes[present.argmax()]
    for _ in range(3):
        distances = side_distances(shapes, mean)
        is_mirrored = (distances[1] < distances[0]) & (present >= 3)
        mean = mean_shape(np.where(is_mirrored[:, None, None], points * (-1, 1), points))
    if is_mirrored.sum() > (present >= 3).sum() / 2:
        is_mirrored = ~is_mirrored & (present >= 3)
    nearer, further = np.median(np.sort(distances[:, present >= 3], axis=0), axis=1)
    return is_mirrored, float(further / max(nearer, 0.01))


def _flipped(sample: Sample) -> Sample:
    last, box = (sample.size or (1, 1))[0] - 1, sample.box
    return replace(
        sample,
        points=(sample.points * (-1, 1) + (last, 0)).astype(np.float32),
        box=box and (last - box[2], box[1], last - box[0], box[3]),
        is_flipped=True,
    )

"""Finding, matching and validating the bounding box of each sample."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from facepin.batch.box_table import boxes_of, read_box_table
from facepin.geometry import Floats
from facepin_trainer.datasets.dataset import Box, DatasetError, Finding, Sample, bounds

FROM_POINTS = "points"
WHOLE_IMAGE = "whole-image"
# The values of --boxes that are keywords and not file names.
NOT_FILES = (FROM_POINTS, WHOLE_IMAGE)


def best_box(points: Floats, boxes: Iterable[Box]) -> Box | None:
    """Of the boxes around the points' centre, returns the one closest to the points' bounds."""
    if np.isnan(points).all():
        return None
    tight = bounds(points)
    x, y = (tight[0] + tight[2]) / 2, (tight[1] + tight[3]) / 2
    around = [box for box in boxes if box[0] <= x <= box[2] and box[1] <= y <= box[3]]
    return min(around, key=lambda box: math.dist(box, tight), default=None)


def _is_usable(box: Box) -> bool:
    return all(map(math.isfinite, box)) and box[0] < box[2] and box[1] < box[3]


def checked(sample: Sample, findings: list[Finding]) -> Sample:
    """Returns the sample, marked as unusable if its box is empty or lies outside its image."""
    if sample.size is None:
        return sample
    x1, y1, x2, y2 = box = sample.box_or_bounds()
    if not _is_usable(box):
        topic = "an empty or inverted box" if sample.box else "no box, and too few points for one"
    elif x2 < 0 or y2 < 0 or x1 >= sample.size[0] or y1 >= sample.size[1]:
        topic = "the object lies wholly outside its image"
    else:
        return sample
    findings.append(Finding("error", topic, sample.source))
    return replace(sample, size=None)


def covers_image(sample: Sample) -> bool:
    """Whether a sample's box is its whole image, to within 3 pixels.

    Tools such as dlib require a box, so their users give the whole image when they have none.
    """
    if sample.box is None or sample.size is None:
        return False
    width, height = sample.size
    return bool(np.abs(np.subtract(sample.box, (0, 0, width - 1, height - 1))).max() <= 3)


def usual_boxes_file(folder: Path) -> Path | None:
    """The folder's boxes.csv, in any letter case, if it has one."""
    return min(folder.glob("[Bb][Oo][Xx][Ee][Ss].[Cc][Ss][Vv]"), default=None)


def find_boxes_file(name: str, folder: Path) -> Path:
    """Finds the file that --boxes names. `folder` comes first, so each folder can have its own."""
    for path in (folder / name, Path(name)):
        if path.is_file():
            return path
    raise DatasetError(
        f"--boxes {name}: no such file, here or in {folder}; "
        f"give a CSV file, {FROM_POINTS} or {WHOLE_IMAGE}"
    )


def boxes_by_image(path: Path, images: Iterable[Path]) -> dict[Path, list[Box]]:
    """Reads a table of boxes, and returns the boxes of those `images` that it lists."""
    boxes, _ = boxes_of(images, read_box_table(path), path.parent)
    return {
        image: [(x1, y1, x2, y2) for x1, y1, x2, y2 in listed] for image, listed in boxes.items()
    }


def with_boxes_from(path: Path, samples: list[Sample], findings: list[Finding]) -> list[Sample]:
    """Gives each sample its box from the table at `path`."""
    by_image = boxes_by_image(path, (sample.image for sample in samples))
    shapes_in = Counter(sample.image for sample in samples)
    boxed = []
    for sample in samples:
        listed = by_image.get(sample.image, [])
        # An image's only box belongs to its only shape, even if a detector placed it badly.
        is_only = len(listed) == shapes_in[sample.image] == 1
        box = listed[0] if is_only else best_box(sample.points, listed)
        if box is None and sample.size:
            topic = f"no box in {path}, so it comes from the points"
            findings.append(Finding("warning", topic, sample.source))
        boxed.append(replace(sample, box=box))
    return boxed

"""Giving shapes their boxes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from facepin.arrays import Floats
from facepin.tables import read_rows
from facepin_trainer.datasets.dataset import Box, DatasetError, Finding, Sample, bounds

FROM_POINTS = "points"
WHOLE_IMAGE = "whole-image"


def best_box(points: Floats, boxes: Iterable[Box]) -> Box | None:
    """Of the boxes that hold the middle of the points, the one that fits them best."""
    if np.isnan(points).all():
        return None
    tight = bounds(points)
    x, y = (tight[0] + tight[2]) / 2, (tight[1] + tight[3]) / 2
    around = [box for box in boxes if box[0] <= x <= box[2] and box[1] <= y <= box[3]]
    return min(around, key=lambda box: math.dist(box, tight), default=None)


def is_usable(box: Box) -> bool:
    return all(map(math.isfinite, box)) and box[0] < box[2] and box[1] < box[3]


def covers_image(sample: Sample) -> bool:
    """Tools that insist on a box, as dlib does, are given the whole image as one."""
    if sample.box is None or sample.size is None:
        return False
    width, height = sample.size
    return bool(np.abs(np.subtract(sample.box, (0, 0, width - 1, height - 1))).max() <= 3)


def usual_boxes_file(folder: Path) -> Path | None:
    return min(folder.glob("[Bb][Oo][Xx][Ee][Ss].[Cc][Ss][Vv]"), default=None)


def find_boxes_file(name: str, folder: Path) -> Path:
    """A bare name is first looked for beside the labels, so that each folder can have its own."""
    for path in (folder / name, Path(name)):
        if path.is_file():
            return path
    raise DatasetError(
        f"--boxes {name}: no such file, here or in {folder}; "
        f"give a CSV file, {FROM_POINTS} or {WHOLE_IMAGE}"
    )


def with_boxes_from(path: Path, samples: list[Sample], findings: list[Finding]) -> list[Sample]:
    by_stem: dict[str, list[Box]] = {}
    for name, boxes in read_box_table(path).items():
        by_stem.setdefault(PureWindowsPath(name).stem.casefold(), []).extend(
            (x1, y1, x2, y2) for x1, y1, x2, y2 in boxes
        )
    boxed = []
    for sample in samples:
        listed = by_stem.get(sample.image.stem.casefold(), [])
        # A detector's poor box is still the box to start from.
        box = listed[0] if len(listed) == 1 else best_box(sample.points, listed)
        if box is None:
            topic = f"no box in {path}, so it comes from the points"
            findings.append(Finding("warning", topic, sample.source))
        boxed.append(replace(sample, box=box))
    return boxed


def read_box_table(path: Path) -> dict[str, list[list[float]]]:
    table: dict[str, list[list[float]]] = {}
    for row in read_rows(path)[1:]:
        table.setdefault(row.text(0), []).append([row.number(at) for at in range(1, 5)])
    return table

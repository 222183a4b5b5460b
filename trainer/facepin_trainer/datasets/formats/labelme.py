"""labelme: a JSON file for each image, with a named shape for each point."""

from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from facepin.errors import FacepinError
from facepin_trainer.datasets.boxes import best_box
from facepin_trainer.datasets.dataset import (
    Box,
    DatasetError,
    ReadOptions,
    bounds,
    first_few,
    group_by,
)
from facepin_trainer.datasets.formats.parsing import Keyword, read_json
from facepin_trainer.datasets.formats.records import Labels, as_points, named_record
from facepin_trainer.datasets.images import thumbnail

# A point in no rectangle may still lie this far outside its own, as a fraction of the longer side.
_MAX_OVERHANG = 0.1
_MAX_POINT_RECTANGLE_PAIRS = 1_000_000


class _Shape(BaseModel):
    label: str = Field(coerce_numbers_to_str=True)
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: Keyword | None = None
    group_id: int | str | None = None


class _LabelmeFile(BaseModel):
    shapes: list[_Shape]
    imagePath: str = ""
    imageData: str | None = None
    imageWidth: float | None = None
    imageHeight: float | None = None


_SCHEMA = TypeAdapter(_LabelmeFile)


def read(path: Path, options: ReadOptions) -> Labels:
    file = read_json(path, _SCHEMA)
    groups = group_by(file.shapes, lambda shape: shape.group_id)
    labels = Labels()
    embedded = None
    # A missing or damaged copy of the image does no harm, as it only confirms which image is meant.
    with suppress(FacepinError, ValueError):
        embedded = thumbnail(b64decode(file.imageData or ""))
    objects: list[tuple[str, list[_Shape], list[Box]]] = []
    ungrouped_boxes = _rectangles(groups.get(None, []), str(path))
    for group, shapes in groups.items():
        source = str(path) if group is None else f"{path}:group {group}"
        points = [shape for shape in shapes if shape.shape_type == "point"]
        boxes = _rectangles(shapes, source) or ungrouped_boxes
        if group is None and len(boxes) > 1 and len({each.label for each in points}) < len(points):
            # Repeated names mean several objects, and only their rectangles tell them apart.
            for index, inside in _by_rectangle(points, boxes, source).items():
                objects.append((f"{path}:rectangle {index + 1}", inside, [boxes[index]]))
        elif points:
            objects.append((source, points, boxes))
    for source, points, boxes in objects:
        named = [(shape.label, shape.points) for shape in points]
        record = named_record(source, file.imagePath or path.stem, named)
        record.other_image_name, record.is_named_after_image = path.stem, True
        record.thumbnail = embedded
        if len(named) > 1 and len(set(record.names or ())) == 1:
            # If all points have the same label, they are identified by the order of clicking.
            record.names = None
        record.box = best_box(record.points, boxes)
        if file.imageWidth and file.imageHeight:
            record.stated_size = (file.imageWidth, file.imageHeight)
        labels.records.append(record)
    kinds = {shape.shape_type or "polygon" for shape in file.shapes}
    if not labels.records:
        labels.leave_out(
            str(path), f"no points, only {first_few(sorted(kinds))}" if kinds else "no shapes"
        )
    elif others := kinds - {"point", "rectangle"}:
        labels.note(f"{path} {first_few(sorted(others))}", "shapes other than points were not read")
    return labels


def _rectangles(shapes: list[_Shape], source: str) -> list[Box]:
    rectangles = [shape for shape in shapes if shape.shape_type == "rectangle"]
    return [bounds(as_points(shape.points, source)) for shape in rectangles]


def _by_rectangle(points: list[_Shape], boxes: list[Box], source: str) -> dict[int, list[_Shape]]:
    """Groups points by the index of the rectangle around them.

    Where rectangles overlap, a point goes to the only one that still lacks a point of its name.
    If that does not settle it, the file is refused.
    """
    advice = "give the shapes of each object a group_id"
    if len(points) * len(boxes) > _MAX_POINT_RECTANGLE_PAIRS:
        raise DatasetError(f"{source}: too many points and rectangles to match: {advice}")
    low, high = np.hsplit(np.array(boxes), 2)
    positions = as_points([point.points[0] for point in points], source)[:, None]
    overhang = np.maximum(low - positions, positions - high).max(axis=2)
    inside = overhang <= 0
    is_near = overhang <= _MAX_OVERHANG * (high - low).max(axis=1)
    candidates = np.where(inside.any(axis=1, keepdims=True), inside, is_near)
    by_name = group_by(range(len(points)), lambda index: points[index].label.strip())
    for indices in by_name.values() if len(by_name) > 1 else ():
        for _ in indices:
            rows = candidates[indices]
            is_settled = rows.sum(axis=1) == 1
            rows[~is_settled] &= ~rows[is_settled].any(axis=0)
            if (rows == candidates[indices]).all():
                break
            candidates[indices] = rows
    owned: dict[int, list[_Shape]] = {}
    for point, row in zip(points, candidates, strict=True):
        if row.sum() != 1:
            x, y = point.points[0]
            raise DatasetError(
                f"{source}: it is unclear which rectangle the point {point.label!r} at "
                f"({x:.0f}, {y:.0f}) belongs to: {advice}"
            )
        owned.setdefault(int(row.argmax()), []).append(point)
    return dict(sorted(owned.items()))

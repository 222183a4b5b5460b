"""Parsing the box formats that callers use, and converting them to corners in pixels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from facepin.errors import BoxError
from facepin.geometry import Array

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "trbl"]
BoxUnits = Literal["pixels", "relative"]

BOX_KEYS: dict[tuple[str, ...], BoxFormat] = {
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x", "y", "width", "height"): "xywh",
    ("x", "y", "w", "h"): "xywh",
    ("left", "top", "width", "height"): "xywh",
    ("cx", "cy", "width", "height"): "cxcywh",
    ("cx", "cy", "w", "h"): "cxcywh",
}
_SEPARATORS = re.compile(r"[,;\s]+")
# These catch boxes in the wrong units. A box in pixels has a coordinate of at least 2, and a
# relative box has none over 8.
_MIN_PIXEL_EXTENT = 2
_MAX_RELATIVE_EXTENT = 8


@dataclass(slots=True)
class WrittenBox:
    """A box as the caller wrote it, before its format and units are applied."""

    values: tuple[float, ...]
    format: BoxFormat | None = None  # Set if the values had keys, which then imply the format.


def read_boxes(written: object) -> list[WrittenBox]:
    """Parse one box or a list of them. A box is four numbers in a list, a dict or a string."""
    if isinstance(written, np.ndarray):
        written = written.tolist()
    if isinstance(written, (str, dict)):
        written = [written]
    if not isinstance(written, (list, tuple)):
        raise BoxError("boxes must be a list of boxes, such as [[x1, y1, x2, y2]]")
    if written and isinstance(written[0], (int, float, np.number)):
        written = [written]
    return [_read_box(box, index) for index, box in enumerate(written)]


def _read_box(box: Any, index: int) -> WrittenBox:
    box_format = None
    if isinstance(box, str):
        box = _SEPARATORS.split(box.strip("[]() \t\r\n"), maxsplit=4)
    elif isinstance(box, dict):
        box, box_format = _named_values(box, index)
    try:
        if len(box) == 4 and bool not in map(type, box):
            return WrittenBox(tuple(map(float, box)), box_format)
    except (TypeError, ValueError, OverflowError):
        pass
    raise BoxError(f"box {index} is not four numbers, such as 178,74,270,172")


def _named_values(box: Mapping[str, Any], index: int) -> tuple[list[Any], BoxFormat]:
    values = {key.lower().replace("_", ""): value for key, value in box.items()}
    for keys, box_format in BOX_KEYS.items():
        if all(key in values for key in keys):
            return [values[key] for key in keys], box_format
    known = "; ".join(", ".join(keys) for keys in BOX_KEYS)
    raise BoxError(f"box {index} needs one of these sets of keys: {known}")


def pixel_corners(
    boxes: Sequence[WrittenBox], box_format: BoxFormat, units: BoxUnits, width: int, height: int
) -> Array:
    """x1, y1, x2, y2 of each box, in pixels of an image of this size."""
    x_scale, y_scale = (width, height) if units == "relative" else (1, 1)
    corners = []
    for index, box in enumerate(boxes):
        if mistake := _mistaken_units(box.values, units, min(width, height)):
            values = ", ".join(f"{value:g}" for value in box.values)
            raise BoxError(f"box {index} ({values}) in the {width} x {height} image {mistake}")
        x1, y1, x2, y2 = corners_of(box.values, box.format or box_format)
        corners.append((x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale))
    return np.array(corners, np.float64).reshape(-1, 4)


def _mistaken_units(values: tuple[float, ...], units: BoxUnits, side: int) -> str | None:
    """The end of an error message if the values seem to be in the other units, or else None."""
    extent = max(map(abs, values))
    if units == "pixels" and 0 < extent < _MIN_PIXEL_EXTENT and side > _MAX_RELATIVE_EXTENT:
        return "looks relative to the image's size, but was sent as pixels: set box_units=relative"
    if units == "relative" and _MAX_RELATIVE_EXTENT < extent < np.inf:
        return "looks like pixels, but box_units is relative"
    return None


def corners_of(values: tuple[float, ...], box_format: BoxFormat) -> tuple[float, ...]:
    """x1, y1, x2, y2, from four values in `box_format`."""
    match box_format:
        case "xyxy":
            return values
        case "xywh":
            x, y, width, height = values
            return x, y, x + width, y + height
        case "cxcywh":
            x, y, width, height = values
            return x - width / 2, y - height / 2, x + width / 2, y + height / 2
        case "trbl":
            top, right, bottom, left = values
            return left, top, right, bottom

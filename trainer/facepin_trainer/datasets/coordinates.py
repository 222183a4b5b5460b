"""Converting a file's own coordinates to 0-based pixels of the upright image."""

from dataclasses import replace

import numpy as np

from facepin.geometry import Array, Floats
from facepin.imaging.orientation import turned_size, upright_view
from facepin_trainer.datasets.dataset import Box, Size, bounds
from facepin_trainer.datasets.formats.records import Labels, RawSample

# A point whose x and y both equal one of these values is a placeholder for a missing point.
_PLACEHOLDERS = (0, -1, -9, -99, -999, -9999, 999, 9999, 99999)


def drop_placeholders(labels: Labels) -> None:
    """Marks placeholder points as missing, and leaves out the records that have no real point."""
    labelled = []
    for record in labels.records:
        points = record.points
        is_missing = np.isnan(points)
        if is_missing.any() and (is_missing[:, 0] != is_missing[:, 1]).any():
            labels.warn(record.source, "a point with only one coordinate is taken as missing")
            points[is_missing.any(axis=1)] = np.nan
        had_points = not np.isnan(points).all()
        if (on_diagonal := points[:, 0] == points[:, 1]).any():
            is_one_spot = len(points) > 1 and (points == points[0]).all()
            is_placeholder = on_diagonal & (np.isin(points[:, 0], _PLACEHOLDERS) | is_one_spot)
            if is_placeholder.any() and not is_placeholder.all():
                value = points[is_placeholder][0, 0]
                labels.warn(record.source, f"a point at ({value:g}, {value:g}) is taken as missing")
            points[is_placeholder] = np.nan
        if np.isnan(points).all():
            reason = "placeholders in place of points" if had_points else "no point is labelled"
            labels.leave_out(record.source, reason)
            continue
        if record.hidden is not None:
            record.hidden = record.hidden & ~np.isnan(points[:, 0])
        labelled.append(record)
    labels.records = labelled


def labelled_size(record: RawSample, size: Size, orientation: int) -> Size:
    """The width and height that the labelling tool saw, given the upright image's `size`."""
    return turned_size(*size, orientation) if record.exif_ignored else size


def in_pixels(record: RawSample, size: Size | None, orientation: int) -> Floats:
    """A record's (P, 2) points in pixels of the upright image, whose width and height are `size`.

    If `size` is None, fractions cannot be scaled, and an upward y is only negated.
    """
    points: Array = record.points
    tool_size = labelled_size(record, size, orientation) if size else None
    if record.units == "scale":
        points = points / (record.scale or 1)
    elif record.units != "pixels" and tool_size:
        points = points * tool_size / (100 if record.units == "percent" else 1)
    points = points - record.first_pixel
    if record.y_up:
        points = np.column_stack([points[:, 0], (tool_size[1] if tool_size else 0) - points[:, 1]])
    if size and record.exif_ignored and orientation != 1:
        axes, origin = _stored_frame(size, orientation)
        points = (points - origin) @ axes.T
    return points.astype(np.float32, copy=False)


def box_in_pixels(record: RawSample, size: Size | None, orientation: int) -> Box | None:
    """A record's box in pixels. An inverted box is left as it is, to be reported later."""
    box = record.box
    is_plain = record.units == "pixels" and not (record.y_up or record.exif_ignored)
    if box is None or is_plain or not (box[0] < box[2] and box[1] < box[3]):
        return box
    return bounds(in_pixels(replace(record, points=np.reshape(box, (2, 2))), size, orientation))


def to_stored(points: Array, size: Size, orientation: int) -> Array:
    """Converts points from the upright image of size `size` to the pixels stored in its file."""
    axes, origin = _stored_frame(size, orientation)
    return np.asarray(points @ axes + origin)


def _stored_frame(size: Size, orientation: int) -> tuple[Array, Array]:
    """The upright image's (2, 2) unit axes and its origin, in the stored pixels' coordinates."""
    corners = np.array([[[0, 0], [1, 0]], [[0, 1], [1, 1]]], np.uint8)
    (origin, right), (below, _) = upright_view(corners, orientation).astype(np.int64)
    last_pixel = np.subtract(turned_size(*size, orientation), 1)
    return np.stack([right - origin, below - origin]), origin * last_pixel

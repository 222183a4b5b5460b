"""CSV and other tables, with a row for each object (wide) or for each point (long)."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from facepin.batch.box_table import FILE_COLUMNS, BoxColumns, box_columns
from facepin.geometry import Array
from facepin.imaging import IMAGE_SUFFIXES
from facepin.io.paths import is_image_path
from facepin.io.tables import (
    MISSING_MARKS,
    MOST_TITLE_ROWS,
    NUMBER,
    Row,
    TableError,
    csv_line,
    read_rows,
)
from facepin_trainer.datasets.dataset import Dataset, DatasetError, ReadOptions, first_few, group_by
from facepin_trainer.datasets.formats.parsing import as_scale, check_width
from facepin_trainer.datasets.formats.records import (
    MISSING,
    Labels,
    RawSample,
    as_points,
    of_split,
    split_note,
)
from facepin_trainer.datasets.points import are_numbers, name_key, numbered

_SUMMARY_ROWS = ("total", "sum", "mean", "average")
_VISIBILITY_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "visible"), 2),
    **dict.fromkeys(("hidden", "occluded"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "missing", "absent"), 0),
}
# These patterns match column names as `Row.names` gives them: in lower case, without punctuation.
_SCALE = r"(pixel)?spacing|pixelsize|\w+per(pixel|px)"
_MEASURE = rf"{_SCALE}|res|resolution|dpi|ppi|(image|img)?size|calibration"
_POINT_NAME = r"(point|landmark|keypoint|bodypart|part|lm|joint)(id|name|number|index)?|name|label"
_OBJECT = r"(object|instance|individual|animal|face|person|track|specimen)(id)?"
_MIN_ROWS_FOR_CONSTANT = 4


_NUMERIC_OR_BLANK = re.compile(r"[-+\d.,e]*|nan?", re.IGNORECASE)
# Maps the suffix or prefix of a heading, as in nose_x or nose_visible, to what the column holds.
_ROLES = {
    **{axis: axis for axis in "xyz"},
    **dict.fromkeys(("v", "vis", "visible", "visibility"), "visible"),
    **dict.fromkeys(("occ", "occluded", "hidden"), "hidden"),
    **dict.fromkeys(("score", "likelihood"), "score"),
}
# A heading's role comes last (nose_x, P1X) or first (x_nose, X1). A unit, as in (px), may follow.
_UNIT = r"(?:\s*[(\[]\w+[)\]])?"
_ROLE = f"(?P<role>{'|'.join(sorted(_ROLES, key=len, reverse=True))})"
_FLAGS = re.IGNORECASE | re.ASCII
_ROLE_LAST = re.compile(rf"(?P<point>.*?)[-_. ]?{_ROLE}{_UNIT}", _FLAGS)
_ROLE_FIRST = re.compile(rf"{_ROLE}[-_. ]?(?P<point>.*?){_UNIT}", _FLAGS)
# ImageJ's tables have columns such as BX, XM and FeretX, which are measurements and not landmarks.
_IMAGEJ_MEASURES = {"B", "M", "Feret", "Start"}


@dataclass(frozen=True)
class TableLayout:
    """A table's header and data rows, and the indices of the columns that matter."""

    header: Row
    body: list[Row]
    image: int
    points: dict[str, dict[str, int]]
    """For each point's name, its columns by role: x, y, and perhaps visible, hidden and score."""
    box: BoxColumns | None = None
    has_axes: bool = True
    """Whether the headings say which columns are x and which are y."""

    @property
    def is_long(self) -> bool:
        """Whether each row holds a single point, in columns that are named just x and y."""
        return list(self.points) == [""]

    def named(self, pattern: str) -> int | None:
        """The first column whose name, as in `Row.names`, matches. The image column is skipped."""
        names = enumerate(self.header.names)
        found = (at for at, name in names if at != self.image and re.fullmatch(pattern, name))
        return next(found, None)


def find_columns(rows: list[Row]) -> TableLayout | None:
    """Finds the header and the columns. Returns None if the rows are not a table of landmarks."""
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if _is_image_and_coordinates(row):
            if index:
                # The rows above are a header that names no points, so this is some other table.
                return None
            unnamed = replace(row, cells=[""] * len(row.cells))
            points = _alternating_xy(list(range(1, len(row.cells))))
            return TableLayout(unnamed, rows, 0, points, has_axes=False)
        series = _numbered_series(row, rows[index + 1 : index + 2])
        if _xy_columns(row) or series:
            # Tables that were joined end to end repeat their header.
            body = [each for each in rows[index + 1 :] if each.cells != row.cells]
            if not body:
                return None
            if set(_xy_columns(row)) - {""} or not series:
                return _from_header(row, body)
            return _from_series(row, body)
    return None


def _is_image_name(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _is_image_and_coordinates(row: Row) -> bool:
    """Whether a row is an image's name and at least three points. Two points could be a box."""
    is_numeric = all(_NUMERIC_OR_BLANK.fullmatch(cell) for cell in row.cells[1:])
    width = len(row.cells)
    return _is_image_name(row.cells[0]) and width > 5 and width % 2 == 1 and is_numeric


def _numbered_series(header: Row, below: list[Row]) -> list[int]:
    """The numeric columns whose headings are a sequence, such as 0, 1, 2 or V1, V2, V3."""
    series: dict[str, dict[int, int]] = {}
    for column, name in enumerate(header.names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            series.setdefault(match[1], {})[int(match[2])] = column
    longest = max(series.values(), key=len, default={})
    first = min(longest, default=0)
    if first > 1 or sorted(longest) != list(range(first, first + len(longest))):
        return []
    columns = [longest[number] for number in sorted(longest)]
    numeric = [at for at in columns for row in below if _NUMERIC_OR_BLANK.fullmatch(row.text(at))]
    if len(numeric) < 3:
        return []
    # If a program numbered all columns of a table, the first of them holds the images' names.
    is_name = columns[0] not in numeric and below[0].text(columns[0]).lower() not in MISSING_MARKS
    return columns[is_name:] if len(columns[is_name:]) >= 4 else []


def _alternating_xy(columns: list[int]) -> dict[str, dict[str, int]]:
    """Assigns columns to numbered points in the order x, y, x, y and so on."""
    pairs = zip(numbered(len(columns) // 2), columns[::2], columns[1::2], strict=True)
    return {name: {"x": x, "y": y} for name, x, y in pairs}


def _from_series(header: Row, body: list[Row]) -> TableLayout:
    """The layout of a table whose coordinate columns are only numbered."""
    starts_with_text = not _NUMERIC_OR_BLANK.fullmatch(body[0].text(0))
    if starts_with_text and len(body[0].cells) == len(header.cells) + 1:
        # R writes no heading above its row names, which here name the images.
        header = replace(header, cells=["file", *header.cells])
    series = _numbered_series(header, body[:1])
    if len(series) % 2:
        raise DatasetError(
            f"{header.source}: {len(series)} numbered columns are not pairs of x and y; "
            "only 2-D landmarks are read"
        )
    image = _image_column(header, body[0], set(series))
    box = box_columns(header.names)
    return TableLayout(header, body, image, _alternating_xy(series), box, has_axes=False)


def _roles_by_point(header: Row, taken: list[int]) -> dict[str, dict[str, int]]:
    """Each point's columns by role, leaving out the columns in `taken`.

    Both naming styles (nose_x and x_nose) are tried, and the one that finds more points is used.
    """
    styles = []
    for pattern in (_ROLE_LAST, _ROLE_FIRST):
        points: dict[str, dict[str, int]] = {}
        spelling: dict[tuple[str | int, ...], str] = {}
        for column in range(len(header.cells)):
            if column not in taken and (match := pattern.fullmatch(header.text(column))):
                name = spelling.setdefault(name_key(match["point"]), match["point"])
                roles, role = points.setdefault(name, {}), _ROLES[match["role"].lower()]
                roles["repeated" if role in roles and role in "xy" else role] = column
        styles.append(points)
    return max(styles, key=lambda style: sum({"x", "y"} <= each.keys() for each in style.values()))


def _xy_columns(header: Row, taken: list[int] | None = None) -> dict[str, dict[str, int]]:
    """Like `_roles_by_point`, but only for the points that have both an x and a y column."""
    by_point = _roles_by_point(header, taken or [])
    return {name: roles for name, roles in by_point.items() if {"x", "y"} <= roles.keys()}


def _from_header(header: Row, body: list[Row]) -> TableLayout | None:
    """The layout of a table whose headings name the points and their axes."""
    starts_with_point = any(0 in roles.values() for roles in _xy_columns(header).values())
    if starts_with_point and not _NUMERIC_OR_BLANK.fullmatch(body[0].text(0)):
        # CelebA's lists have no heading for the first column.
        header = replace(header, cells=["file", *header.cells])
    box = _box_columns(header, body)
    points = {}
    for name, roles in _roles_by_point(header, box.columns if box else []).items():
        if {"x", "y"} <= roles.keys():
            points[name] = roles
            if "z" in roles:
                raise DatasetError(f"{header.source}: these are 3-D landmarks; only 2-D are read")
            if "repeated" in roles:
                repeated = header.text(roles["repeated"])
                raise DatasetError(f"{header.source}: two columns are named {repeated!r}")
        elif lone := [roles[axis] for axis in "xy" if axis in roles]:
            cell = header.text(lone[0])
            if re.search(r"[\d_. -][xy]$|^[xy][_. -]?\d", cell, re.IGNORECASE):
                raise DatasetError(f"{header.source}: {cell!r} has no column for the other axis")
    if box and not points:
        taken = first_few(map(header.text, box.columns))
        raise DatasetError(
            f"{header.source}: the table holds no landmarks, as {taken} were taken for a box. "
            "If they are two points, name them as in a_x,a_y,b_x,b_y"
        )
    if not points:
        return None
    if points.keys() - _IMAGEJ_MEASURES == {""}:
        points = {"": points[""]}
    elif are_numbers(list(points)):
        points = {name: points[name] for name in sorted(points, key=int)}
    coordinates = {column for roles in points.values() for column in roles.values()}
    return TableLayout(header, body, _image_column(header, body[0], coordinates), points, box)


def _box_columns(header: Row, body: list[Row]) -> BoxColumns | None:
    """Finds the columns of a box, and decides whether x1,y1,x2,y2 are a box or two landmarks."""
    names = [re.sub("^(rect|roi|crop|object|boundingbox)", "box", name) for name in header.names]
    # Columns c_x and c_y are a landmark, even beside width and height columns that suggest a box.
    names = ["" if name == "cx" else name for name in names]
    box = box_columns(names)
    if box is None or not all(re.fullmatch(r"[xy]\d", names[at]) for at in box.columns):
        return box
    if others := _xy_columns(header, box.columns):
        are_points = any(name.isdigit() for name in others)
    else:
        # A box has x1 < x2 and y1 < y2. If over a tenth of the rows do not, these are landmarks.
        rows = [row for row in body if all(NUMBER.fullmatch(row.text(at)) for at in box.columns)]
        corners = [box.read(row) or [] for row in rows]
        backwards = sum(x1 >= x2 or y1 >= y2 for x1, y1, x2, y2 in corners)
        are_points = "x0" in names or backwards > len(rows) / 10
        are_points &= "box" not in header.path.name.lower()
    return box_columns([re.sub(r"^x\d+$", "", name) for name in names]) if are_points else box


def _image_column(header: Row, first: Row, coordinates: set[int]) -> int:
    """Picks the column most likely to name the images, from the header and the first data row."""
    names = header.names
    others = [column for column in range(len(names)) if column not in coordinates]
    if not others:
        raise DatasetError(f"{header.source}: no column names the images")
    return max(
        others,
        key=lambda column: (
            _is_image_name(first.text(column)),
            names[column] in (*FILE_COLUMNS, "img", "photo", "specimen"),
            not _NUMERIC_OR_BLANK.fullmatch(first.text(column)),
            bool(names[column]),
        ),
    )


def has_landmark_columns(path: Path) -> bool:
    """Whether a table that was found in a folder holds landmarks.

    Many tables have numbered columns, or plain x and y. Those count only if their rows name images.
    """
    try:
        columns = find_columns(read_rows(path))
    except (TableError, DatasetError):
        return False
    if columns is None or (columns.has_axes and not columns.is_long):
        return columns is not None
    return is_image_path(Path(_image_name(columns.body[0], columns)))


def read(path: Path, options: ReadOptions) -> Labels:
    columns = find_columns(read_rows(path))
    if columns is None:
        raise DatasetError(
            f"{path} holds no landmarks: a table needs a header with an image column and an x and "
            "a y column for each point, such as file,x1,y1,x2,y2,x3,y3 or file,nose_x,nose_y"
        )
    y_axis = columns.named("yaxis")
    labels = Labels(
        y_axis_assumed=options.y_axis is None and y_axis is None,
        columns_assumed=not columns.has_axes,
        model_labelled=_holds_predictions(columns),
    )
    rows = _data_rows(columns, labels, options)
    labels.records = [_record(row, columns) for row in rows]
    labels.set_visibility([_visibility(row, columns) for row in rows])
    scale = columns.named(f"({_SCALE})x?")
    for row, record in zip(rows, labels.records, strict=True):
        stated = row.text(y_axis).lower() if y_axis is not None else "down"
        if stated not in ("up", "down"):
            raise DatasetError(f"{row.source}: y_axis must be up or down, not {stated[:40]!r}")
        record.y_up = (options.y_axis or stated) == "up"
        record.scale = None if scale is None else as_scale(row.text(scale))
    if columns.is_long:
        labels.records = _join_long_rows(rows, labels.records, columns)
        names = dict.fromkeys(name for record in labels.records for name in record.names or ())
        # Numbered names sort by their numbers.
        labels.point_order = None if re.search(r"\d", "".join(names)) else list(names)
    elif rows:
        _keep_landmarks(labels, list(columns.points), columns.header.source)
        _read_stated_sizes(rows, labels.records, columns)
    return labels


def _holds_predictions(columns: TableLayout) -> bool:
    """Whether each point has a score, or the table has the columns of `predict` or of `align`.

    A column named score is not enough, since people also grade their specimens.
    """
    names = set(columns.header.names)
    if {"score", "yaxis"} <= names or {"score", "face", "error"} <= names:
        return True
    return not columns.is_long and all("score" in each for each in columns.points.values())


def _data_rows(columns: TableLayout, labels: Labels, options: ReadOptions) -> list[Row]:
    """The rows that hold coordinates and belong to the requested split."""
    rows = []
    last = max(roles[axis] for roles in columns.points.values() for axis in "xy")
    for row in columns.body:
        check_width(row, len(columns.header.cells))
        x_cells = "".join(row.text(roles["x"]) for roles in columns.points.values())
        is_missing_point = columns.is_long and row.text(columns.image) and len(row.cells) > 1
        if not any(map(str.isdigit, x_cells)) and not is_missing_point:
            labels.leave_out(row.source, "a row with no coordinates")
        elif row.text(columns.image).lower() in _SUMMARY_ROWS:
            labels.leave_out(row.source, "a row that sums up the others")
        else:
            rows.append(row)
            if len(row.cells) <= last:
                labels.warn(row.source, "a short row, whose last points are taken as missing")
    if (split := columns.named("split|set|subset|partition")) is not None:
        rows, left = of_split(rows, lambda row: row.text(split), options)
        labels.findings += split_note((row.source for row in left), options)
    return rows


def _image_name(row: Row, columns: TableLayout) -> str:
    name = row.text(columns.image)
    # ImageJ labels a measurement as image:region.
    image, _, region = name.rpartition(":")
    return image if region and is_image_path(Path(image)) else name


def _record(row: Row, columns: TableLayout) -> RawSample:
    points = [(row.number(each["x"]), row.number(each["y"])) for each in columns.points.values()]
    points = [MISSING if point == (-1, -1) else point for point in points]
    record = RawSample(row.source, _image_name(row, columns), as_points(points, row.source))
    if columns.box and (box := columns.box.read(row)):
        record.box = (box[0], box[1], box[2], box[3])
    return record


def _visibility(row: Row, columns: TableLayout) -> Array:
    """A row's (P,) visibility flags in COCO's coding, with NaN where the table gives none."""

    def flag(column: int) -> float:
        word = row.text(column).lower()
        return _VISIBILITY_WORDS[word] if word in _VISIBILITY_WORDS else row.number(column)

    flags = np.full(len(columns.points), np.nan)
    for point, roles in enumerate(columns.points.values()):
        if "visible" in roles:
            flags[point] = flag(roles["visible"])
        if "hidden" in roles and flags[point] != 0:
            flags[point] = 1 if flag(roles["hidden"]) > 0 else 2
    return flags


def _join_long_rows(
    rows: list[Row], points: list[RawSample], columns: TableLayout
) -> list[RawSample]:
    """Joins a long table's one-point records, one for each row, into a record for each object.

    Points without names keep the order of their rows.
    """
    owner, name = columns.named(_OBJECT), columns.named(_POINT_NAME)
    owners = ["" if owner is None else row.text(owner) for row in rows]
    objects = group_by(range(len(rows)), lambda at: (points[at].image, owners[at]))
    names = [] if name is None else [row.text(name) for row in rows]
    # A column of point names repeats from object to object. One that never repeats is a row
    # counter, and one that never changes names the object.
    has_names = len(set(names)) > 1 and (len(set(names)) < len(rows) or len(objects) == 1)
    records = []
    for indices in objects.values():
        record = replace(
            points[indices[0]], points=np.vstack([points[at].points for at in indices])
        )
        record.names = tuple(names[at] for at in indices) if has_names else None
        if record.hidden is not None:
            record.hidden = np.array([np.any(points[at].hidden) for at in indices])
        records.append(record)
    return records


def _keep_landmarks(labels: Labels, names: list[str], source: str) -> None:
    """Drops the x and y column pairs that are not positions, such as spacing_x and spacing_y.

    A pair is dropped if its name is a measurement, or its values are constant or relatively tiny.
    """
    shapes = np.stack([record.points for record in labels.records])
    low, high = np.fmin.reduce(shapes), np.fmax.reduce(shapes)
    largest = np.fmax(-low, high).max(axis=1)
    is_tiny = (largest < 2) & (largest > 20).any()
    is_fixed = (low == high).all(axis=1) & (len(shapes) >= _MIN_ROWS_FOR_CONSTANT)
    # Two constant points can be real, if the crops were aligned by them. So a constant pair is
    # dropped only if it is the only one, or if its x equals its y.
    is_constant = is_fixed & ~is_fixed.all() & ((is_fixed.sum() == 1) | (low[:, 0] == low[:, 1]))
    plain_names = (re.sub(r"[\W_]", "", name.lower()) for name in names)
    is_measure = [bool(re.fullmatch(_MEASURE, name)) for name in plain_names]
    kept = ~(is_tiny | is_constant | is_measure)
    if kept.any() and not kept.all() and not are_numbers(names):
        dropped = first_few(np.compress(~kept, names))
        labels.leave_out(f"{source} {dropped}", "columns that hold no landmark")
        names = np.compress(kept, names).tolist()
        for record in labels.records:
            record.points = record.points[kept]
            record.hidden = None if record.hidden is None else record.hidden[kept]
    labels.point_order = names


def _read_stated_sizes(rows: list[Row], records: list[RawSample], columns: TableLayout) -> None:
    """Sets each record's `stated_size`, if the table has the image's width and height."""
    for prefix in ("(image|img|im|frame|original)", ""):
        width_at = columns.named(f"{prefix}w(idth)?")
        height_at = columns.named(f"{prefix}h(eight)?")
        is_of_box = columns.box and width_at in columns.box.columns
        if width_at is None or height_at is None or is_of_box:
            continue
        sizes = [(_number_or_nan(row, width_at), _number_or_nan(row, height_at)) for row in rows]
        # Columns named just width and height may measure the specimen. They are taken as the
        # image's size only if they are whole numbers and enclose nearly all the points.
        within = [
            np.nanmean(~(each.points > size)) for each, size in zip(records, sizes, strict=True)
        ]
        if prefix or (np.mean(within) > 0.95 and not (np.mod(sizes, 1) > 0).any()):
            for record, (width, height) in zip(records, sizes, strict=True):
                record.stated_size = (width, height) if width > 0 and height > 0 else None
            return


def _number_or_nan(row: Row, column: int) -> float:
    return row.number(column) if NUMBER.fullmatch(row.text(column)) else math.nan


def write(dataset: Dataset, out: Path) -> str:
    """Returns the CSV text. Boxes, visibility, scores and scales get columns only if present."""
    samples, names = dataset.samples, dataset.point_names
    columns: dict[str, Sequence[object]] = {
        "file": [each.path_from(out.parent) for each in samples]
    }
    shapes = dataset.shapes()
    has_hidden = any(each.hidden is not None and each.hidden.any() for each in samples)
    flags = np.array([each.visibility() for each in samples]) if has_hidden else None
    point_scores = [each.point_scores for each in samples if each.point_scores is not None]
    for point, name in enumerate(names):
        columns[f"{name}_x"], columns[f"{name}_y"] = map(_cells, shapes[:, point].T)
        if flags is not None:
            columns[f"{name}_v"] = flags[:, point].tolist()
        if point_scores:
            columns[f"{name}_score"] = _cells(np.array([each[point] for each in point_scores]))
    if any(each.box for each in samples):
        corners = np.array([each.box_or_image() for each in samples]).T
        columns |= zip(("box_x1", "box_y1", "box_x2", "box_y2"), map(_cells, corners), strict=True)
    if dataset.model_labelled:
        columns["score"] = _cells(np.array([each.score for each in samples], float))
    if any(each.scale for each in samples):
        columns["units_per_pixel"] = [each.scale for each in samples]
    columns["y_axis"] = ["down"] * len(samples)
    return "".join(map(csv_line, [columns, *zip(*columns.values(), strict=True)]))


def _cells(values: Array) -> list[float | None]:
    return [None if math.isnan(value) else round(value, 3) for value in values.tolist()]

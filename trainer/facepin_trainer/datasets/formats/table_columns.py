"""Finding a table's header, and what each of its columns holds."""

import re
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from facepin.batch.box_table import FILE_COLUMNS, BoxColumns, box_columns
from facepin.imaging import IMAGE_SUFFIXES
from facepin.io.tables import MISSING_MARKS, MOST_TITLE_ROWS, NUMBER, Row
from facepin_trainer.datasets.dataset import DatasetError, some
from facepin_trainer.datasets.points import are_numbers, name_key, numbered

_NUMBER = re.compile(r"[-+\d.,e]*|nan?", re.IGNORECASE)
# The words after a point's name, and what such a column holds.
_ROLES = {
    **{axis: axis for axis in "xyz"},
    **dict.fromkeys(("v", "vis", "visible", "visibility"), "visible"),
    **dict.fromkeys(("occ", "occluded", "hidden"), "hidden"),
    **dict.fromkeys(("score", "likelihood"), "score"),
}
# nose_x and P1X, or else x_nose and X1; perhaps with a unit after them.
_UNIT = r"(?:\s*[(\[]\w+[)\]])?"
_ROLE = f"(?P<role>{'|'.join(sorted(_ROLES, key=len, reverse=True))})"
_FLAGS = re.IGNORECASE | re.ASCII
_ROLE_LAST = re.compile(rf"(?P<point>.*?)[-_. ]?{_ROLE}{_UNIT}", _FLAGS)
_ROLE_FIRST = re.compile(rf"{_ROLE}[-_. ]?(?P<point>.*?){_UNIT}", _FLAGS)
_IMAGEJ_MEASURES = {"B", "M", "Feret", "Start"}


@dataclass(frozen=True)
class Columns:
    header: Row
    body: list[Row]
    image: int
    points: dict[str, dict[str, int]]
    """Each point's columns by their role: x and y, and perhaps visible, hidden and score."""
    box: BoxColumns | None = None
    has_axes: bool = True
    """Whether the headings say which columns are x and which are y."""

    @property
    def is_long(self) -> bool:
        """A row holds one point, in columns that are named just x and y."""
        return list(self.points) == [""]

    def named(self, pattern: str) -> int | None:
        """The first column, the image's aside, whose name in `Row.names` matches."""
        names = enumerate(self.header.names)
        found = (at for at, name in names if at != self.image and re.fullmatch(pattern, name))
        return next(found, None)


def find_columns(rows: list[Row]) -> Columns | None:
    """None if this is no table of landmarks."""
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if _is_image_and_coordinates(row):
            if index:
                return None  # Under a header that says nothing of points.
            unnamed = replace(row, cells=[""] * len(row.cells))
            return Columns(unnamed, rows, 0, _in_turn(list(range(1, len(row.cells)))), None, False)
        series = _numbered_series(row, rows[index + 1 : index + 2])
        if _pairs(row) or series:
            # Tables that were joined end to end repeat their header.
            body = [each for each in rows[index + 1 :] if each.cells != row.cells]
            if not body:
                return None
            if set(_pairs(row)) - {""} or not series:
                return _from_header(row, body)
            return _from_series(row, body)
    return None


def _is_image_name(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _is_image_and_coordinates(row: Row) -> bool:
    """Four numbers alone would be a box."""
    is_numeric = all(_NUMBER.fullmatch(cell) for cell in row.cells[1:])
    width = len(row.cells)
    return _is_image_name(row.cells[0]) and width > 5 and width % 2 == 1 and is_numeric


def _numbered_series(header: Row, below: list[Row]) -> list[int]:
    """The numeric columns under headings that only count: 0, 1, 2 or V1, V2, V3 and so on."""
    series: dict[str, dict[int, int]] = {}
    for column, name in enumerate(header.names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            series.setdefault(match[1], {})[int(match[2])] = column
    longest = max(series.values(), key=len, default={})
    first = min(longest, default=0)
    if first > 1 or sorted(longest) != list(range(first, first + len(longest))):
        return []
    columns = [longest[number] for number in sorted(longest)]
    numeric = [at for at in columns for row in below if _NUMBER.fullmatch(row.text(at))]
    if len(numeric) < 3:
        return []
    # Where a table had no header, the numbering starts at the images' column.
    is_name = columns[0] not in numeric and below[0].text(columns[0]).lower() not in MISSING_MARKS
    return columns[is_name:] if len(columns[is_name:]) >= 4 else []


def _in_turn(columns: list[int]) -> dict[str, dict[str, int]]:
    pairs = zip(numbered(len(columns) // 2), columns[::2], columns[1::2], strict=True)
    return {name: {"x": x, "y": y} for name, x, y in pairs}


def _from_series(header: Row, body: list[Row]) -> Columns:
    if len(body[0].cells) == len(header.cells) + 1 and not _NUMBER.fullmatch(body[0].text(0)):
        header = replace(header, cells=["file", *header.cells])  # R's row names have no heading.
    series = _numbered_series(header, body[:1])
    if len(series) % 2:
        raise DatasetError(
            f"{header.source}: {len(series)} numbered columns are not pairs of x and y; "
            "only 2-D landmarks are read"
        )
    image = _image_column(header, body[0], set(series))
    return Columns(header, body, image, _in_turn(series), box_columns(header.names), False)


def _roles_by_point(header: Row, taken: list[int]) -> dict[str, dict[str, int]]:
    """Each point's column for x, y and so on, in the naming style that pairs up more of them."""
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


def _pairs(header: Row, taken: list[int] | None = None) -> dict[str, dict[str, int]]:
    by_point = _roles_by_point(header, taken or [])
    return {name: roles for name, roles in by_point.items() if {"x", "y"} <= roles.keys()}


def _from_header(header: Row, body: list[Row]) -> Columns | None:
    starts_with_point = any(0 in roles.values() for roles in _pairs(header).values())
    if starts_with_point and not _NUMBER.fullmatch(body[0].text(0)):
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
        taken = some(map(header.text, box.columns))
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
    return Columns(header, body, _image_column(header, body[0], coordinates), points, box)


def _box_columns(header: Row, body: list[Row]) -> BoxColumns | None:
    """Numbered corners, such as x1,y1,x2,y2, may be a box or two points."""
    names = [re.sub("^(rect|roi|crop|object|boundingbox)", "box", name) for name in header.names]
    # c_x and c_y are a point, even beside the image's width and height.
    names = ["" if name == "cx" else name for name in names]
    box = box_columns(names)
    if box is None or not all(re.fullmatch(r"[xy]\d", names[at]) for at in box.columns):
        return box
    if others := _pairs(header, box.columns):
        are_points = any(name.isdigit() for name in others)
    else:
        # A box's corners do not run backwards.
        rows = [row for row in body if all(NUMBER.fullmatch(row.text(at)) for at in box.columns)]
        corners = [box.read(row) or [] for row in rows]
        backwards = sum(x1 >= x2 or y1 >= y2 for x1, y1, x2, y2 in corners)
        are_points = "x0" in names or backwards > len(rows) / 10
        are_points &= "box" not in header.path.name.lower()
    return box_columns([re.sub(r"^x\d+$", "", name) for name in names]) if are_points else box


def _image_column(header: Row, first: Row, coordinates: set[int]) -> int:
    names = header.names
    others = [column for column in range(len(names)) if column not in coordinates]
    if not others:
        raise DatasetError(f"{header.source}: no column names the images")
    return max(
        others,
        key=lambda column: (
            _is_image_name(first.text(column)),
            names[column] in (*FILE_COLUMNS, "img", "photo", "specimen"),
            not _NUMBER.fullmatch(first.text(column)),
            bool(names[column]),
        ),
    )

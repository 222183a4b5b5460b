"""Reads a CSV file with a row for each face: the name of its image, and its box."""

import math
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from facepin.io.paths import ImageIndex, find_images
from facepin.io.tables import MOST_TITLE_ROWS, NUMBER, Row, TableError, read_rows
from facepin.pipeline.boxes import BOX_KEYS, BoxFormat, corners_of

BoxTable = dict[str, list[list[float]]]

_BOX_COLUMNS: dict[tuple[str, ...], BoxFormat] = BOX_KEYS | {
    ("x1", "y1", "width", "height"): "xywh",  # CelebA uses these column names.
    ("xmin", "ymin", "width", "height"): "xywh",
}
_BOX_PREFIXES = ("box", "bbox", "face", "")
FILE_COLUMNS = ("file", "path", "filepath", "imagepath", "filename", "imagename", "image")
_FALLBACK_FILE_COLUMNS = ("img", "photo", "imageid", "name", "id")
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w{1,3}", re.DOTALL)
_ABSOLUTE_PATH = re.compile(r"([A-Za-z]:)?/")


@dataclass(frozen=True, slots=True)
class BoxColumns:
    """The indices of the four columns that hold a box, and the meaning of their numbers."""

    columns: list[int]
    format: BoxFormat

    def read(self, row: Row) -> list[float] | None:
        """Return the row's box as x1, y1, x2, y2, or None if all four cells are blank."""
        values = tuple(row.number(column) for column in self.columns)
        if all(map(math.isnan, values)):
            return None
        if not all(map(math.isfinite, values)):
            raise TableError(f"{row.source}: a box needs four numbers")
        return list(corners_of(values, self.format))


def box_columns(names: Sequence[str]) -> BoxColumns | None:
    """Find the four columns of a box among a header's normalised names (`Row.names`)."""
    for prefix in _BOX_PREFIXES:
        for keys, box_format in _BOX_COLUMNS.items():
            if all(prefix + key in names for key in keys):
                return BoxColumns([names.index(prefix + key) for key in keys], box_format)
    return None


def read_box_table(path: Path, box_format: BoxFormat = "xyxy") -> BoxTable:
    """Map each image's name to its boxes as x1, y1, x2, y2. Blank box cells mean no faces.

    The header decides what the numbers mean. If there is none, each row must be a name followed by
    a box in `box_format`.
    """
    rows = read_rows(path)
    file, box, width, start = _find_layout(path, rows, box_format)
    table: BoxTable = {}
    has_extensions = any(_FILE_NAME.fullmatch(row.text(file)) for row in rows[start:])
    for row in rows[start:]:
        name, cells = row.text(file), [row.text(column) for column in box.columns]
        is_bare_name = name and not (has_extensions or any(cells)) and len(row.cells) >= width
        if not (_FILE_NAME.fullmatch(name) or any(map(NUMBER.fullmatch, cells)) or is_bare_name):
            continue  # Skip notes, rows of units, and headers repeated by concatenating files.
        if "\0" in name:
            raise TableError(f"{row.source}: the image's name holds a NUL character")
        if not name:
            raise TableError(f"{row.source}: the image's name is missing")
        if any(row.cells[width:]):
            raise TableError(
                f"{row.source}: the row has more cells than the first; put quotes around a name "
                "or number that holds the separator"
            )
        table.setdefault(name, []).extend(filter(None, [box.read(row)]))
    return table


def _find_layout(
    path: Path, rows: list[Row], box_format: BoxFormat
) -> tuple[int, BoxColumns, int, int]:
    """Return the name's column, the box's columns, the column count, and the first data row."""
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if box := box_columns(row.names):
            return _file_column(row, rows[index + 1 : index + 2]), box, len(row.cells), index + 1
        numeric = [bool(NUMBER.fullmatch(row.text(column))) for column in range(5)]
        if numeric[1] and (_FILE_NAME.fullmatch(row.text(0)) or numeric.count(True) == 4):
            # If an unrecognised header precedes this row, refuse to guess the numbers' order.
            if index and rows[index - 1].text(4):
                break
            return 0, BoxColumns([1, 2, 3, 4], box_format), len(row.cells), index
    raise TableError(
        f"{path} has no columns of boxes: give it the header file,x1,y1,x2,y2 or "
        "file,x,y,width,height"
    )


def _file_column(header: Row, below: list[Row]) -> int:
    names = header.names
    candidates = [
        *(names.index(name) for name in FILE_COLUMNS if name in names),
        *(at for row in below for at, cell in enumerate(row.cells) if _FILE_NAME.fullmatch(cell)),
        *(names.index(name) for name in _FALLBACK_FILE_COLUMNS if name in names),
    ]
    if not candidates:
        raise TableError(f"{header.source}: no column holds the images' names; call it 'file'")
    return candidates[0]


def boxes_of(
    images: Iterable[Path], table: BoxTable, folder: Path
) -> tuple[dict[Path, list[list[float]]], list[str]]:
    """Match the table's names to `images`. Return each image's boxes, and the unmatched names.

    `folder` is the folder that holds the table.
    """
    index = ImageIndex(images if table else ())
    boxes: dict[Path, list[list[float]]] = {}
    unmatched = []
    for name, path in _local_paths(table).items():
        found = index.find(path, folder)
        if len(found) > 1:
            raise TableError(
                f"the boxes of {name} could be for {found[0]} or {found[1]}: "
                "write the folder and the extension in the table"
            )
        if found:
            boxes.setdefault(found[0], []).extend(table[name])
        else:
            unmatched.append(name)
    return boxes, unmatched


def images_named(table: BoxTable, folder: Path) -> list[Path]:
    """Find the images that a table names. A missing one is returned too, to be reported later."""
    paths = list(_local_paths(table).values())
    is_exact = all((folder / path).is_file() for path in paths)
    index = ImageIndex(() if is_exact else find_images([folder]))
    return [image for path in paths for image in index.find(path, folder) or [folder / path]]


def _local_paths(table: BoxTable) -> dict[str, str]:
    """Map each name to a path with forward slashes.

    Absolute paths that do not exist here came from another machine, so their common leading
    folders are removed.
    """
    paths = {name: posixpath.normpath(name.replace("\\", "/")) for name in table}
    full = {name: path.split("/") for name, path in paths.items() if _ABSOLUTE_PATH.match(path)}
    levels = zip(*(parts[:-1] for parts in full.values()), strict=False)
    common = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    if len(common) > 1 and Path("/".join(common)).exists():
        return paths
    return paths | {
        name: "/".join(parts[len(common) :])
        for name, parts in full.items()
        if not Path(paths[name]).exists()
    }

"""A CSV file of boxes: a row for each face, with the name of its image."""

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
    ("x1", "y1", "width", "height"): "xywh",  # CelebA
    ("xmin", "ymin", "width", "height"): "xywh",
}
_BOX_PREFIXES = ("box", "bbox", "face", "")
FILE_COLUMNS = ("file", "path", "filepath", "imagepath", "filename", "imagename", "image")
_VAGUE_FILE_COLUMNS = ("img", "photo", "imageid", "name", "id")
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w{1,3}", re.DOTALL)
_FULL_PATH = re.compile(r"([A-Za-z]:)?/")


@dataclass(frozen=True, slots=True)
class BoxColumns:
    columns: list[int]
    format: BoxFormat

    def read(self, row: Row) -> list[float] | None:
        """The row's box as x1, y1, x2, y2; None if all four cells are blank."""
        values = tuple(row.number(column) for column in self.columns)
        if all(map(math.isnan, values)):
            return None
        if not all(map(math.isfinite, values)):
            raise TableError(f"{row.source}: a box needs four numbers")
        return list(corners_of(values, self.format))


def box_columns(names: Sequence[str]) -> BoxColumns | None:
    """The four columns that hold a box, if any, given a header's `Row.names`."""
    for prefix in _BOX_PREFIXES:
        for keys, box_format in _BOX_COLUMNS.items():
            if all(prefix + key in names for key in keys):
                return BoxColumns([names.index(prefix + key) for key in keys], box_format)
    return None


def read_box_table(path: Path, box_format: BoxFormat = "xyxy") -> BoxTable:
    """Each image's boxes as x1, y1, x2, y2. A name with empty box cells has no faces.

    The header says what the numbers are. Without one, a row is a name and a box in `box_format`.
    """
    rows = read_rows(path)
    file, box, width, start = _find_layout(path, rows, box_format)
    table: BoxTable = {}
    has_extensions = any(_FILE_NAME.fullmatch(row.text(file)) for row in rows[start:])
    for row in rows[start:]:
        name, cells = row.text(file), [row.text(column) for column in box.columns]
        is_bare_name = name and not (has_extensions or any(cells)) and len(row.cells) >= width
        if not (_FILE_NAME.fullmatch(name) or any(map(NUMBER.fullmatch, cells)) or is_bare_name):
            continue  # A note, a row of units, or the header again where files were joined.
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
    """The columns of the name and the box, the number of columns, and the first row of data."""
    for index, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if box := box_columns(row.names):
            return _file_column(row, rows[index + 1 : index + 2]), box, len(row.cells), index + 1
        numeric = [bool(NUMBER.fullmatch(row.text(column))) for column in range(5)]
        if numeric[1] and (_FILE_NAME.fullmatch(row.text(0)) or numeric.count(True) == 4):
            # Under an unknown header, the order of the numbers would be a guess.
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
        *(names.index(name) for name in _VAGUE_FILE_COLUMNS if name in names),
    ]
    if not candidates:
        raise TableError(f"{header.source}: no column holds the images' names; call it 'file'")
    return candidates[0]


def boxes_of(
    images: Iterable[Path], table: BoxTable, folder: Path
) -> tuple[dict[Path, list[list[float]]], list[str]]:
    """The boxes by image, and the names that fit no image. `folder` is the table's own."""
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
    """The images of a table in `folder`. One that cannot be found keeps the name that it has."""
    paths = list(_local_paths(table).values())
    is_exact = all((folder / path).is_file() for path in paths)
    index = ImageIndex(() if is_exact else find_images([folder]))
    return [image for path in paths for image in index.find(path, folder) or [folder / path]]


def _local_paths(table: BoxTable) -> dict[str, str]:
    """Each name as a path with slashes. Full paths from another machine lose their common start."""
    paths = {name: posixpath.normpath(name.replace("\\", "/")) for name in table}
    full = {name: path.split("/") for name, path in paths.items() if _FULL_PATH.match(path)}
    levels = zip(*(parts[:-1] for parts in full.values()), strict=False)
    common = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    if len(common) > 1 and Path("/".join(common)).exists():
        return paths
    return paths | {
        name: "/".join(parts[len(common) :])
        for name, parts in full.items()
        if not Path(paths[name]).exists()
    }

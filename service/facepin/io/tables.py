"""Reads CSV files with any common separator, and writes rows that are safe in a spreadsheet."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from facepin.errors import FacepinError, excerpt

_SEPARATORS = ",;\t| "
MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d[\d.,]*|[.,])?\d([eE][-+]?\d+)?\.?")
MOST_TITLE_ROWS = 30
_SAMPLED_ROWS = 50
_FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
_AMBIGUOUS_COMMA = re.compile(r"[-\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")
_GROUPED_DECIMAL = re.compile(r"-?\d{1,3}(?P<thousands>[,.'\s])\d{3}(?!(?P=thousands))[,.]\d+")


class TableError(FacepinError, ValueError):
    code = "bad-table"


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: list[str]
    separator: str

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def names(self) -> list[str]:
        """The cells, normalised as column names, so that "X Min" and "x_min" both give "xmin"."""
        return [re.sub(r"[\W_]", "", cell).lower() for cell in self.cells]

    def text(self, column: int) -> str:
        """Return a cell without any formula escape, or "" if the row has no such column."""
        return unescape_formula(self.cells[column]) if column < len(self.cells) else ""

    def number(self, column: int) -> float:
        """Parse a cell with `parse_number`, and name the file and line in any error."""
        cell = self.text(column)
        if self.separator == "," and _AMBIGUOUS_COMMA.fullmatch(cell):
            raise TableError(
                f"{self.source}: the comma in {cell!r} could mark decimals or thousands: "
                "write it with a decimal point and no thousands separator"
            )
        try:
            return parse_number(cell)
        except ValueError:
            raise TableError(
                f"{self.source}: column {column + 1} should be a number, not {excerpt(cell)}"
            ) from None


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or comma. A missing value, such as "n/a", gives NaN."""
    try:
        return float(text)
    except ValueError:
        text = text.strip().replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED_DECIMAL.fullmatch(text):
        text = text.replace(grouped["thousands"], "")
    return math.nan if text.lower() in MISSING_MARKS else float(text.replace(",", "."))


def read_rows(path: Path) -> list[Row]:
    """Read all non-empty rows, including any title and header. The separator is detected."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
        separator = max(_SEPARATORS, key=lambda candidate: _separator_score(path, text, candidate))
        return list(_split(path, text, separator))
    except UnicodeDecodeError:
        raise TableError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except csv.Error as error:
        raise TableError(f"{path} is not a CSV file: {error}") from None


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `csv_line` puts before text that looks like a formula."""
    return cell[1:] if cell[:1] == "'" and _FORMULA_START.match(cell, 1) else cell


def csv_line(cells: Iterable[object], *, guard: bool = True) -> str:
    """Format one CSV row, ending in a newline.

    With `guard`, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if guard:
        cells = [f"'{c}" if isinstance(c, str) and _FORMULA_START.match(c) else c for c in cells]
    # The writer quotes a carriage return only if its line ending has one. So it keeps its default
    # ending, CR LF, which is then replaced.
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()[:-2] + "\n"


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        trimmed = [cell.strip() for cell in cells]
        if any(trimmed):
            yield Row(path, reader.line_num, trimmed, separator)


def _separator_score(path: Path, text: str, separator: str) -> tuple[float, ...]:
    """Score a candidate separator by how many rows it splits evenly, and into how many numbers."""
    rows = list(islice(_split(path, text, separator), _SAMPLED_ROWS))
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    # Splitting at decimal commas also gives even rows, but fewer of the cells are then numbers.
    cells = [cell for row in rows for cell in row.cells if cell and len(row.cells) > 1]
    numeric = sum(NUMBER.fullmatch(cell) is not None for cell in cells) / max(len(cells), 1)
    # A space gets a penalty, because spaces also occur inside names and after commas.
    return 2 * count >= len(rows), numeric - 0.2 * (separator == " "), count, width

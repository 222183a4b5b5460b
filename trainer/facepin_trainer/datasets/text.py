"""Lines and numbers of plain-text formats."""

import math
import re
from pathlib import Path

from facepin_trainer.datasets.dataset import DatasetError

MISSING_MARKS = {"", "na", "n/a", "#n/a", "nan", "null", "none"}


def read_text(path: Path) -> str:
    # Comments in a local code page must not make the numbers unreadable.
    return path.read_text(encoding="utf-8-sig", errors="replace")


def printable(text: str) -> str:
    """Without the control characters that would break a line or steer a terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that is not blank, stripped, after its file:line."""
    text = read_text(path)
    if "\0" in text:
        raise DatasetError(f"{path} is not UTF-8 text: save it as UTF-8")
    name, lines = str(path), enumerate(map(str.strip, text.split("\n")), start=1)
    return [(f"{name}:{index}", line) for index, line in lines if line]


def number(text: str, source: str) -> float:
    """A coordinate, with a decimal point or comma. NaN if it is marked as missing."""
    try:
        return float(text)
    except ValueError:
        text = text.strip()
    if text.lower() in MISSING_MARKS:
        return math.nan
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise DatasetError(f"{source}: {text[:40]!r} is not a number") from None


def pair(line: str, source: str) -> tuple[float, float]:
    """A line that holds x and y."""
    try:  # The plain spellings, of which a data set has millions.
        x, y = line.split("," if "," in line else None)
        return float(x), float(y)
    except ValueError:
        fields = re.split(r",?[\s;]+", line.strip(" \t;,"))
    if len(fields) == 1:
        fields = fields[0].split(",")
    if len(fields) != 2:
        raise DatasetError(f"{source}: expected a point's x and y, found {line[:60]!r}")
    return number(fields[0], source), number(fields[1], source)


def count(text: str, source: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text.strip()):
        raise DatasetError(f"{source}: {text.strip()[:40]!r} is not a count")
    return int(text)

"""Formats results as JSON Lines or CSV, and finds each image's lines in a file of them."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import orjson

from facepin.aligner import Aligner
from facepin.errors import OptionError
from facepin.io.tables import csv_line, unescape_formula
from facepin.pipeline.result import FACE_FIELDS, Columns, to_json

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv"}
_VERSIONS = ("model_version", "detector_version")


class ResultFormat:
    """Formats each result as one line of JSON."""

    header = ""
    columns: Sequence[str] = ()

    def lines(self, result: Mapping[str, Any]) -> str:
        return to_json(result).decode() + "\n"

    def names(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the name of each row's image, reading no further than the end of that row."""
        return (orjson.loads(line)["file"] for line in lines if line.strip())


class CsvFormat(ResultFormat):
    """Formats a CSV row for each face, or a single row for a result without faces.

    Args:
        leading: The first columns. The very first identifies the image or frame.
        optional: The fields of `FaceResult` that follow the box, score and landmarks.
        aligner: The model, which provides the points' names.
    """

    def __init__(self, leading: Sequence[str], optional: Collection[str], aligner: Aligner) -> None:
        keys = ["box", "score", "landmarks", *(key for key in FACE_FIELDS if key in optional)]
        columns = {key: [key] for key in leading}
        columns |= {key: _column_names(key, aligner.card.point_names) for key in keys}
        columns |= {key: [key] for key in _VERSIONS}
        self._blanks = {key: "," * (len(names) - 1) for key, names in columns.items()}
        self.header = csv_line(name for names in columns.values() for name in names)
        self.columns = next(csv.reader([self.header]))

    def lines(self, result: Mapping[str, Any]) -> str:
        shared = {**result, "error": result["error"]["detail"]} if "error" in result else result
        faces = enumerate(result.get("faces", ()), 1)
        rows = [{**shared, "face": number, **face} for number, face in faces]
        return "".join(self._line(row) for row in rows) or self._line(shared)

    def _line(self, row: Mapping[str, Any]) -> str:
        blanks = self._blanks.items()
        cells = (blank if row.get(key) is None else _cells(row[key]) for key, blank in blanks)
        return ",".join(cells) + "\n"

    def names(self, lines: Iterable[str]) -> Iterator[str]:
        return (unescape_formula(cells[0]) for cells in csv.reader(lines) if cells)

    def convert(self, text: bytes, columns: Sequence[str]) -> bytes:
        """Rewrite rows that have other `columns`, leaving the new ones blank."""
        rows = csv.DictReader(io.StringIO(text.decode(), newline=""), columns)
        return "".join(csv_line(map(row.get, self.columns), guard=False) for row in rows).encode()


def is_csv(out: Path | None, name: str | None) -> bool:
    """Choose the format by `name` if one is given, or else by the suffix of `out`."""
    name = name or (_FORMATS.get(out.suffix.lower()) if out else "jsonl")
    if name is None:
        raise OptionError(f"--out {out}: end the name in .jsonl or .csv, or give --format")
    return name == "csv"


def _column_names(key: str, point_names: Sequence[str]) -> list[str]:
    """Name a field's CSV columns: by its `Columns` annotation, its sub-keys, or its own name."""
    kind, *marks = get_args(FACE_FIELDS[key]) or [None]
    usual = getattr(kind, "__annotations__", [key])
    names = list(next((mark for mark in marks if isinstance(mark, Columns)), usual))
    if not names:
        raise OptionError(f"{key} repeat the landmarks, so a CSV has no columns for them")
    if "{}" in names[0]:
        return [name.replace("{}", point) for point in point_names for name in names]
    return names


def _cells(value: Any) -> str:
    """Format a field as comma-separated cells. Numbers get the same digits as in JSON."""
    if isinstance(value, dict):
        return ",".join(map(_cells, value.values()))
    if isinstance(value, list) and value and isinstance(value[0], str):
        value = " ".join(value)
    if isinstance(value, str):
        return csv_line([value])[:-1]
    flat = np.ravel(value) if isinstance(value, np.ndarray | list) else value
    return to_json(flat).decode().strip("[]").replace("null", "")

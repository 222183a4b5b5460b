"""Formats results as JSON Lines or CSV, and parses them back from an earlier run's file."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, get_args

import numpy as np
import orjson

from facepin.aligner import Aligner
from facepin.errors import OptionError
from facepin.io.tables import csv_line, unescape_formula
from facepin.pipeline.result import FACE_FIELDS, Columns, to_json

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv"}
_CORNERS = ("x1", "y1", "x2", "y2")


@dataclass(slots=True)
class SavedResult:
    """One image's or frame's result, as found in a file."""

    name: str
    start: int  # In bytes.
    end: int
    failed: bool
    boxes: list[list[float]]
    is_current: bool  # Whether it has the model and the fields that are asked for now.
    columns: Sequence[str] = ()


class RecordFormat:
    """Formats each result as one line of JSON.

    Args:
        leading: The first columns of a CSV row. The very first identifies the image or frame.
        optional: The fields of `FaceResult` that follow the box, score and landmarks.
        aligner: The model, which provides the points' names.
    """

    header = ""

    def __init__(self, leading: Sequence[str], optional: Collection[str], aligner: Aligner) -> None:
        self._leading, self._optional, self._model = leading, set(optional), aligner.name

    def lines(self, result: Mapping[str, Any]) -> str:
        return to_json(result).decode() + "\n"

    def read(self, stream: BinaryIO) -> Iterator[SavedResult]:
        """Parse a file's results. A line that is not one raises ValueError, with the reason."""
        end = 0
        for line in stream:
            start, end = end, end + len(line)
            try:
                result = orjson.loads(line) if line.endswith(b"\n") else {}
                name, failed = str(result[self._leading[0]]), "error" in result
                faces = [] if failed else result["faces"]
                is_current = not failed and result["model"] == self._model
                is_current &= all(self._optional <= face.keys() for face in faces)
                yield SavedResult(
                    name, start, end, failed, [face["box"] for face in faces], is_current
                )
            except (ValueError, LookupError, TypeError, AttributeError):
                raise ValueError("it is not a file of this command's results") from None

    def renew(self, text: bytes, record: SavedResult) -> bytes:
        """Convert a result's `text` from an earlier file to the present columns."""
        return text


class CsvFormat(RecordFormat):
    """Formats a CSV row for each face, or a single row for a result without faces."""

    def __init__(self, leading: Sequence[str], optional: Collection[str], aligner: Aligner) -> None:
        super().__init__(leading, optional, aligner)
        keys = ["box", "score", "landmarks", *(key for key in FACE_FIELDS if key in optional)]
        columns = {key: [key] for key in leading}
        columns |= {key: _column_names(key, aligner.card.point_names) for key in keys}
        self._blanks = {key: "," * (len(names) - 1) for key, names in columns.items()}
        self.header = csv_line(name for names in columns.values() for name in names)
        self._columns = next(csv.reader([self.header]))

    def lines(self, result: Mapping[str, Any]) -> str:
        shared = {**result, "error": result["error"]["detail"]} if "error" in result else result
        faces = enumerate(result.get("faces", ()), 1)
        rows = [{**shared, "face": number, **face} for number, face in faces]
        return "".join(self._line(row) for row in rows) or self._line(shared)

    def _line(self, row: Mapping[str, Any]) -> str:
        blanks = self._blanks.items()
        cells = (blank if row.get(key) is None else _cells(row[key]) for key, blank in blanks)
        return ",".join(cells) + "\n"

    def read(self, stream: BinaryIO) -> Iterator[SavedResult]:
        table = csv.reader((line.decode() for line in stream if line[-1:] == b"\n"), strict=True)
        record = None
        try:
            columns, end = next(table, []), stream.tell()
            if end and columns[: len(self._leading)] != list(self._leading):
                raise csv.Error
            if lost := [name for name in columns if name not in self._columns]:
                raise ValueError(f"this run would lose its column {lost[0]!r}")
            for cells in table:
                row, start, end = dict(zip(columns, cells, strict=False)), end, stream.tell()
                if len(cells) != len(columns):
                    raise csv.Error
                if record is None or row.get("face", "") in ("", "1"):
                    name, failed = unescape_formula(cells[0]), bool(row.get("error"))
                    is_current = not failed and columns == self._columns
                    yield from filter(None, [record])
                    record = SavedResult(name, start, end, failed, [], is_current, columns)
                record.end = end
                if row.get("x1"):
                    record.boxes.append([float(row[corner]) for corner in _CORNERS])
        except (csv.Error, UnicodeDecodeError, KeyError):
            yield from filter(None, [record])
            raise ValueError("it is not a file of this command's results") from None
        yield from filter(None, [record])

    def renew(self, text: bytes, record: SavedResult) -> bytes:
        if record.columns == self._columns:
            return text
        rows = csv.DictReader(io.StringIO(text.decode(), newline=""), record.columns)
        return "".join(csv_line(map(row.get, self._columns), guard=False) for row in rows).encode()


def format_of(out: Path | None, name: str | None) -> type[RecordFormat]:
    """Choose the format by `name` if one is given, or else by the suffix of `out`."""
    name = name or (_FORMATS.get(out.suffix.lower()) if out else "jsonl")
    if name is None:
        raise OptionError(f"--out {out}: end the name in .jsonl or .csv, or give --format")
    return CsvFormat if name == "csv" else RecordFormat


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
    if isinstance(value, str):
        return csv_line([value])[:-1]
    flat = np.ravel(value) if isinstance(value, np.ndarray | list) else value
    return to_json(flat).decode().strip("[]").replace("null", "")

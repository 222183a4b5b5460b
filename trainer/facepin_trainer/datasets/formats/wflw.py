"""WFLW's lists: 98 points, a box, six flags and an image on each line."""

from pathlib import Path

from facepin_trainer.datasets.dataset import DatasetError, ReadOptions
from facepin_trainer.datasets.formats.parsing import number, read_lines
from facepin_trainer.datasets.formats.records import Labels, RawSample, as_points

_COORDINATES = 196
_FIELDS = 207


def read(path: Path, options: ReadOptions) -> Labels:
    labels = Labels()
    for source, line in read_lines(path):
        if line[0] == "#" or (not labels.records and line[0].isalpha()):
            # Skip comments, and any title before the first record.
            continue
        fields = line.split(maxsplit=_FIELDS - 1)
        if len(fields) != _FIELDS:
            raise DatasetError(f"{source}: a WFLW line has {_FIELDS} fields, not {len(fields)}")
        *values, x1, y1, x2, y2 = (number(text, source) for text in fields[: _COORDINATES + 4])
        points = as_points(values, source)
        labels.records.append(RawSample(source, fields[-1], points, box=(x1, y1, x2, y2)))
    return labels

"""TPS, as tpsDig writes it: pixels with y up, and -1 -1 for a missing point."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from facepin.geometry import Floats, as_complex, as_pairs
from facepin_trainer.datasets.dataset import (
    MODEL_LABELLED,
    Dataset,
    DatasetError,
    ReadOptions,
    TpsText,
)
from facepin_trainer.datasets.formats.parsing import as_scale, count, pair, read_lines
from facepin_trainer.datasets.formats.records import MISSING, Labels, RawSample, as_points

Lines = Iterator[tuple[str, str]]
_PREDICTED = f"COMMENT={MODEL_LABELLED}"


def read(path: Path, options: ReadOptions) -> Labels:
    labels = Labels(y_axis_assumed=options.y_axis is None)
    listed = read_lines(path)
    lines = iter(listed)
    for source, line in lines:
        key, value = _field(line)
        if key == "LM3":
            raise DatasetError(f"{source}: LM3 holds 3-D landmarks; only 2-D ones can be read")
        if key == "LM":
            points = _points(lines, count(value, source), source)
            record = RawSample(source, "", points, y_up=options.y_axis != "down")
            labels.records.append(record)
        elif not labels.records and key == "IMAGE":
            raise DatasetError(f"{source}: IMAGE must follow its record's points, not precede LM")
        elif not labels.records or line.startswith("#"):
            # Skip comments, and any title before the first record.
            continue
        elif not key:
            raise DatasetError(
                f"{source}: expected KEY=value, found {line[:60]!r}; "
                f"does the record at {record.source} have more points than it states?"
            )
        elif key == "POINTS":
            curve = _points(lines, count(value, source), source)
            if options.tps_curves:
                record.curves.append(curve)
            else:
                topic = "curves that were not read (--tps-curves takes them as landmarks)"
                labels.note(source, topic)
        elif key == "IMAGE":
            record.image = value.strip('"') or record.image
        elif key == "SCALE":
            record.scale = as_scale(value)
        # Without an IMAGE line, the ID names the image. A numeric ID does not: it may be just an
        # index, which would match the wrong file.
        elif key == "ID" and not value.isdigit():
            record.image = record.image or value
    _keep_text(path, listed, labels.records)
    # A file of predictions may also hold a few records that the model could not label.
    predicted = sum(line == _PREDICTED for _, line in listed)
    labels.model_labelled = predicted > sum(len(each.points) > 0 for each in labels.records) / 2
    return labels


def _field(line: str) -> tuple[str, str]:
    """Splits a KEY=value line into an upper-case key and a value. Other lines have the key ""."""
    key, equals, value = line.partition("=")
    return key.strip().upper() if equals else "", value.strip()


def _keep_text(path: Path, listed: list[tuple[str, str]], records: list[RawSample]) -> None:
    """Stores each record's original lines in it, so that `write` can reproduce them."""
    lines = [line for _, line in listed]
    starts = [index for index, line in enumerate(lines) if _field(line)[0] == "LM"]
    for record, (start, end) in zip(records, pairwise([*starts, len(lines)]), strict=True):
        title, rest = lines[:start] if start == starts[0] else [], start + 1 + len(record.points)
        record.tps = TpsText(path, title, lines[start:rest], lines[rest:end])


def without_curves(text: TpsText) -> TpsText:
    keys = ("", "CURVES", "OUTLINES", "POINTS")
    return replace(
        text, rest=[each for each in text.rest if each[0] == "#" or _field(each)[0] not in keys]
    )


def append_curves(records: Sequence[RawSample], counts: Sequence[int]) -> None:
    """Appends each record's curves to its landmarks, with the same length in every record.

    `counts` gives the number of points for each curve, and its last entry also applies to any
    further curves. If it is empty, each curve gets the number of points that is most common for it.
    """
    for index in range(max((len(record.curves) for record in records), default=0)):
        with_curve = [record for record in records if len(record.curves) > index]
        lengths = Counter(len(record.curves[index]) for record in with_curve)
        wanted = counts[min(index, len(counts) - 1)] if counts else lengths.most_common(1)[0][0]
        for record in with_curve:
            curve = record.curves[index]
            if lengths.keys() != {wanted}:
                curve = _resampled(curve, wanted)
            record.points = np.vstack([record.points, curve])


def _resampled(curve: Floats, points: int) -> Floats:
    """Resamples a polyline to `points` equally spaced points, keeping both of its ends."""
    known = as_complex(curve[~np.isnan(curve).any(axis=1)])
    if not len(known):
        return np.full((points, 2), np.nan, np.float32)
    arc_length = np.cumsum(np.abs(np.diff(known, prepend=known[0])))
    return as_pairs(np.interp(np.linspace(0, arc_length[-1], points), arc_length, known))


def _points(lines: Lines, stated: int, opened_at: str) -> Floats:
    """Reads the `stated` number of points that follow the LM= or POINTS= line at `opened_at`."""
    points = []
    for source, line in islice(lines, stated):
        if "=" in line:
            break
        point = pair(line, source)
        points.append(MISSING if point == (-1, -1) else point)
    if len(points) < stated:
        raise DatasetError(f"{opened_at}: {stated} points are stated, but {len(points)} follow")
    return as_points(points, opened_at)


def write(dataset: Dataset, out: Path) -> str:
    """Returns the TPS text, in pixels with y up.

    A sample without a size is one that could not be labelled, and keeps its original landmarks.
    """
    lines = []
    for index, sample in enumerate(dataset.samples):
        text = sample.tps or TpsText(Path(), [], [], [])
        lines += text.title
        if sample.size:
            points = np.nan_to_num(sample.points * (1, -1) + (0, sample.size[1]), nan=-1)
            lines += [f"LM={len(points)}", *(f"{x:.3f} {y:.3f}" for x, y in points.tolist())]
        else:
            lines += text.landmarks
        stated = dict(map(_field, text.rest))
        fields = {}
        if not (out.exists() and out.samefile(text.file)):
            fields["IMAGE"] = sample.path_from(out.parent)
            if "ID" not in stated:
                fields["ID"] = str(index)
        if sample.scale and not as_scale(stated.get("SCALE", "")):
            fields["SCALE"] = np.format_float_positional(sample.scale, trim="-")
        for line in text.rest:
            key = _field(line)[0]
            lines.append(f"{key}={fields[key]}" if key in fields else line)
        lines += [f"{key}={value}" for key, value in fields.items() if key not in stated]
        if dataset.model_labelled and sample.size and _PREDICTED not in text.rest:
            lines.append(_PREDICTED)
    return "".join(f"{line}\n" for line in lines)

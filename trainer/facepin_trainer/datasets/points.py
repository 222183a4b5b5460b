"""Point names: matching them, ordering and merging labels by them, and selecting points by them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from facepin.errors import LimitError, OptionError
from facepin.io.paths import folded
from facepin.schemes import IBUG68
from facepin_trainer.datasets.dataset import (
    Dataset,
    DatasetError,
    Finding,
    Sample,
    first_few,
    printable,
)
from facepin_trainer.datasets.formats.records import RawSample

# Without a limit, a file in which every point has a new name would need quadratic memory.
MAX_POINTS = 5000
Labelled = TypeVar("Labelled", RawSample, Sample)


def name_key(name: str) -> tuple[str | int, ...]:
    """A key for sorting and matching: 2 sorts before 10, 07 equals 7, and Nose equals nose."""
    parts = re.split(r"(\d{1,18})", folded(name))
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d{1,9}", name) for name in names)


def match_names(wanted: Sequence[str], present: Sequence[str]) -> list[int] | None:
    """The index in `present` of each name in `wanted`, or None if some are absent.

    If both lists have the same length and one only numbers its points, they match by position.
    """
    places = {name_key(name): index for index, name in enumerate(present)}
    if all(name_key(name) in places for name in wanted):
        return [places[name_key(name)] for name in wanted]
    if len(wanted) == len(present) and (are_numbers(wanted) or are_numbers(present)):
        return list(range(len(wanted)))
    return None


def choose_points(selection: str, names: Sequence[str]) -> list[int]:
    """The indices, in the data's order, of a selection such as "0-16,nose_*,left_eye"."""
    by_name = {name_key(name): index for index, name in enumerate(names)}
    # A number refers to a point's name if all names are numbers, and otherwise to its index from 0.
    by_number = (
        {int(name): index for index, name in enumerate(names)}
        if are_numbers(names)
        else {index: index for index in range(len(names))}
    )
    chosen: set[int] = set()
    for item in filter(None, (item.strip() for item in re.split("[,;]", selection))):
        if name_key(item) in by_name:
            chosen.add(by_name[name_key(item)])
        elif span := re.fullmatch(r"(\d{1,9})(?:\s*[-\N{EN DASH}]\s*(\d{1,9}))?", item):
            first, last = int(span[1]), int(span[2] or span[1])
            if first > last or first not in by_number or last not in by_number:
                raise OptionError(
                    f"--points {item}: the points run from {min(by_number)} to {max(by_number)}"
                )
            chosen.update(index for at, index in by_number.items() if first <= at <= last)
        else:
            chosen.update(_matching(item, names))
    if not chosen:
        raise OptionError("--points names no point")
    return sorted(chosen)


def _matching(item: str, names: Sequence[str]) -> list[int]:
    """The points that match a wildcard pattern, or a name without its number (jaw for jaw_0)."""
    pattern = item.casefold()
    found = [
        index
        for index, name in enumerate(name.casefold() for name in names)
        if fnmatchcase(name, pattern) or re.sub(r"[_ -]?\d+$", "", name) == pattern
    ]
    if not found:
        raise OptionError(
            f"--points: no point is named {item!r}; the names are {first_few(names, 20)}"
        )
    return found


def select_points(dataset: Dataset, indices: Sequence[int]) -> Dataset:
    """Keeps only the given points. Boxes still cover the whole object, as a detector's do."""
    indices = list(indices)
    if indices == list(range(len(dataset.point_names))):
        return dataset
    findings = list(dataset.findings)
    whole, selected = [], []
    for sample in dataset.samples:
        points = sample.points[indices]
        if np.isnan(points).all():
            topic = "left out: none of the selected points is labelled"
            findings.append(Finding("warning", topic, sample.source))
            continue
        box = None if dataset.whole_image else sample.box_or_bounds()
        whole.append(sample)
        hidden = None if sample.hidden is None else sample.hidden[indices]
        selected.append(replace(sample, points=points, box=box, hidden=hidden))
    if not selected:
        raise DatasetError("no sample has any of the selected points")
    return replace(
        dataset,
        samples=selected,
        point_names=[dataset.point_names[index] for index in indices],
        mirror_pairs=select_pairs(dataset.mirror_pairs, indices),
        scheme=None,
        findings=findings,
        all_points=replace(dataset, samples=whole),
    )


def select_pairs(
    pairs: list[tuple[int, int]] | None, indices: Sequence[int]
) -> list[tuple[int, int]] | None:
    """Renumbers mirror pairs for a selection. Returns None if it holds only one point of a pair."""
    place = {point: index for index, point in enumerate(indices)}
    if pairs is None or any((first in place) != (second in place) for first, second in pairs):
        return None
    return [(place[first], place[second]) for first, second in pairs if first in place]


class PointOrder:
    """Finds one order of points for records that each name their own, as labelme's do."""

    def __init__(self, records: list[RawSample], declared: list[str] | None) -> None:
        self._key = cache(name_key)
        name_lists = list(dict.fromkeys(record.names for record in records if record.names))
        usual_count = Counter(len(record.points) for record in records).most_common(1)[0][0]
        names = self._order(name_lists, declared or []) or numbered(usual_count)
        self.names = [printable(name) for name in names]
        if len(self.names) > MAX_POINTS:
            raise LimitError(
                f"{records[0].source}: the data has {len(self.names):,} different points; "
                f"the limit is {MAX_POINTS:,}"
            )
        place = {self._key(name): index for index, name in enumerate(names)}
        self._places = cache(lambda name_list: [place[self._key(name)] for name in name_list])

    def arrange(self, record: RawSample, findings: list[Finding]) -> RawSample | None:
        """Returns the record with its points in the common order, or None and adds a finding."""
        if record.names is None:
            if len(record.points) == len(self.names):
                return record
            topic = f"differing number of points: the rest have {len(self.names)}"
            findings.append(Finding("error", topic, f"{record.source} has {len(record.points)}"))
            return None
        places = self._places(record.names)
        if len(set(places)) < len(places):
            repeated = (self.names[place] for place, uses in Counter(places).items() if uses > 1)
            topic = "a point is named twice (several objects in one image need a group each)"
            findings.append(Finding("error", topic, f"{record.source} {first_few(repeated)}"))
            return None
        return _reordered(record, places, len(self.names))

    def _order(self, name_lists: list[tuple[str, ...]], declared: list[str]) -> list[str]:
        """Returns all point names in the order to use.

        A declared order comes first, and then iBUG's. Otherwise the order that all records share is
        kept, unless a tool may have produced it by sorting as text. The fallback is a natural sort.
        """
        spelling: dict[tuple[str | int, ...], str] = {}
        for name_list in (declared, *sorted(name_lists, key=len, reverse=True)):
            for name in name_list:
                spelling.setdefault(self._key(name), name)
        names = list(spelling.values())
        if declared:
            return names
        if set(names) == set(IBUG68.point_names):
            return list(IBUG68.point_names)
        rank = {key: index for index, key in enumerate(spelling)}
        ranks = ([rank[self._key(name)] for name in name_list] for name_list in name_lists)
        always_in_this_order = all(listed == sorted(listed) for listed in ranks)
        only_numbers_differ = len({key[::2] for key in spelling}) == 1
        if always_in_this_order and not only_numbers_differ and names != sorted(names):
            return names
        return sorted(names, key=self._key)


def merge(parts: Sequence[tuple[Path, Dataset]]) -> Dataset:
    """Merges data sets, each given with its file or folder, matching their points by name.

    If a part has only a subset of the named points, the others are missing in its samples.
    """
    # The names come from the part with the most points, preferring words to numbers.
    reference_path, reference = min(
        parts, key=lambda part: (are_numbers(part[1].point_names), -len(part[1].point_names))
    )
    names, samples, findings, pairs = reference.point_names, [], [], reference.mirror_pairs
    for path, part in parts:
        findings += part.findings
        places = match_names(part.point_names, names)
        if places is None or (len(places) < len(names) and are_numbers(part.point_names)):
            raise DatasetError(
                f"{path} has {len(part.point_names)} points ({first_few(part.point_names)}), but "
                f"{reference_path} has {len(names)} ({first_few(names)}): data that is read "
                "together needs the same points"
            )
        if lacking := [name for index, name in enumerate(names) if index not in places]:
            topic = "points that other files have are taken as missing"
            findings.append(Finding("warning", topic, f"{path} lacks {first_few(lacking)}"))
        samples += [_reordered(sample, places, len(names)) for sample in part.samples]
        if pairs is None and part.mirror_pairs and not lacking:
            pairs = [(places[first], places[second]) for first, second in part.mirror_pairs]
    return Dataset(
        samples,
        names,
        pairs,
        whole_image=all(part.whole_image for _, part in parts),
        formats=tuple(dict.fromkeys(name for _, part in parts for name in part.formats)),
        findings=findings,
        files=tuple(file for _, part in parts for file in part.files),
    )


def _reordered(labelled: Labelled, places: list[int], count: int) -> Labelled:
    """A copy with `count` points, in which point i is at `places[i]` and the rest are missing."""
    if places == list(range(count)):
        return labelled
    points = np.full((count, 2), np.nan, np.float32)
    points[places] = labelled.points
    hidden = labelled.hidden
    if hidden is not None:
        hidden = np.isin(range(count), np.compress(hidden, places))
    return replace(labelled, points=points, hidden=hidden)

"""What a format's reader returns: a file's labels, still in that file's own coordinates."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from facepin.geometry import Array, Floats, Pixels
from facepin_trainer.datasets.dataset import (
    Box,
    DatasetError,
    Finding,
    Item,
    ReadOptions,
    TpsText,
    Units,
    first_few,
)

MISSING = (np.nan, np.nan)
# This is larger than any image, but small enough that sums of squares stay finite in float32.
LARGEST_COORDINATE = 1e9
# Matches the names of test splits, such as test, test_2 or testset, but not contest or Testudo.
_TEST_SPLIT = re.compile(r"(?<![a-z])test(s|ing)?(set|data|images)?(?![a-z])", re.IGNORECASE)


@dataclass
class RawSample:
    """One labelled object, in its file's own coordinates."""

    source: str
    """Where the record was read, as file:line."""
    image: str
    """The image's name as written in the file, or "" if the file gives none."""
    points: Floats
    names: tuple[str, ...] | None = None
    """The name of each point, in formats that name points in every record."""
    box: Box | None = None
    stated_size: tuple[float, float] | None = None
    """The size that the image had when it was labelled, in formats that record it."""
    other_image_name: str = ""
    """A fallback name, which is tried if no image is found under `image`."""
    is_named_after_image: bool = False
    """True if the tool names each file after its image, so `other_image_name` rivals `image`."""
    thumbnail: Pixels | None = None
    """The image that was labelled, as `images.thumbnail` reduces it, if the file embeds a copy."""
    y_up: bool = False
    units: Units = "pixels"
    """The unit of both the points and the box."""
    first_pixel: int = 0
    """The coordinate of the image's first row and column: 1 in .pts files, and otherwise 0."""
    exif_ignored: bool = False
    """True if the coordinates refer to the stored pixels, before EXIF orientation is applied."""
    hidden: NDArray[np.bool_] | None = None
    scale: float | None = None
    curves: list[Floats] = field(default_factory=list)
    """TPS curves, which are resampled and appended to `points` once all files are read."""
    tps: TpsText | None = None


@dataclass
class Labels:
    """The contents of one annotation file."""

    records: list[RawSample] = field(default_factory=list)
    point_order: list[str] | None = None
    """All point names in order, if the file declares an order."""
    mirror_pairs: list[tuple[int, int]] | None = None
    y_axis_assumed: bool = False
    """True if neither the file nor the user gave the y direction, so a default applies."""
    columns_assumed: bool = False
    """True if the headings name no axes, so the columns are taken to alternate x and y."""
    model_labelled: bool = False
    """True if the points are a model's predictions."""
    findings: list[Finding] = field(default_factory=list)

    def leave_out(self, source: str, reason: str) -> None:
        self.warn(source, f"left out: {reason}")

    def note(self, source: str, topic: str) -> None:
        self.findings.append(Finding("note", topic, source))

    def warn(self, source: str, topic: str) -> None:
        self.findings.append(Finding("warning", topic, source))

    def reject(self, source: str, reason: str) -> None:
        self.findings.append(Finding("error", reason, source))

    def set_visibility(self, flags: Sequence[Array]) -> None:
        """Applies each record's (P,) COCO flags: 0 is missing, 1 is occluded and 2 is visible."""
        # Many files use only 0 and 1, with 1 for visible. So 1 means occluded only if 2 occurs too.
        marks_hidden = any((each == 2).any() for each in flags)
        for record, each in zip(self.records, flags, strict=True):
            record.points[each <= 0] = np.nan
            record.hidden = each == 1 if marks_hidden else None


def as_points(values: object, source: str) -> Floats:
    """Converts (x, y) pairs, or a flat list of coordinates, to a (P, 2) array."""
    try:
        points = np.array(values, dtype=np.float64).reshape(-1, 2)
    except (ValueError, TypeError, OverflowError):
        raise DatasetError(f"{source}: the points are not pairs of numbers") from None
    if (np.abs(points) > LARGEST_COORDINATE).any():
        raise DatasetError(f"{source}: a coordinate is too large to be a pixel position")
    return points.astype(np.float32)


def named_record(source: str, image: str, named: Sequence[tuple[str, object]]) -> RawSample:
    """Builds a record from (name, point) pairs."""
    points = as_points([point for _, point in named], source)
    if len(points) != len(named):
        raise DatasetError(f"{source}: each named point must be one x and one y")
    return RawSample(source, image, points, tuple(name.strip() for name, _ in named))


def several_kinds(path: Path, kinds: Iterable[str]) -> DatasetError:
    """The error for a file that has several classes of object, when the user chose none."""
    return DatasetError(
        f"{path} labels several kinds of object ({first_few(kinds, 20)}): choose one with --label"
    )


def of_split(
    items: Iterable[Item], split_of: Callable[[Item], str], options: ReadOptions
) -> tuple[list[Item], list[Item]]:
    """Divides items into those to read and those to leave out, by whether they are test data.

    `split_of` gives the text that may name an item's split. The test split is read if
    `options.held_out` is set, and the rest otherwise. If that selects nothing, all items are read.
    """
    chosen: list[Item] = []
    others: list[Item] = []
    for item in items:
        is_test = bool(_TEST_SPLIT.search(split_of(item)))
        (chosen if is_test == options.held_out else others).append(item)
    return (chosen, others) if chosen else (others, [])


def split_note(left: Iterable[object], options: ReadOptions) -> list[Finding]:
    """Notes that tell the user what `of_split` left out."""
    what = "data outside the test split" if options.held_out else "the test split"
    topic = f"{what} was not read (give it on its own to read it)"
    return [Finding("note", topic, str(each)) for each in dict.fromkeys(left)]

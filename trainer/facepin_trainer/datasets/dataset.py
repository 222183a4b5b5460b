"""Labelled images in one convention: 0-based pixels of the upright image, y down."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from facepin.errors import FacepinError
from facepin.geometry import Floats
from facepin.schemes import HasScheme, Scheme

Box = tuple[float, float, float, float]
Size = tuple[int, int]
Units = Literal["pixels", "fractions", "percent", "scale"]
Severity = Literal["error", "warning", "note"]


class DatasetError(FacepinError, ValueError):
    code = "bad-dataset"


@dataclass(frozen=True)
class ReadOptions:
    points: str | None = None
    """Names, numbers and ranges of the points to keep, such as "36-47,nose"."""
    boxes: str | None = None
    """A boxes file, "points" or "whole-image"; by default, whatever the data has."""
    images: Path | None = None
    """Where the images are, if not with the labels."""
    y_axis: Literal["up", "down"] | None = None
    """For TPS and CSV."""
    units: Units | None = None
    """What the coordinates count, in formats that do not say."""
    exif: Literal["applied", "ignored"] | None = None
    """Whether the labelling tool turned images by their EXIF orientation."""
    label: str | None = None
    """The kind of object to read, where a file has several."""
    tps_curves: bool = False
    """Take the points of TPS curves as further landmarks."""
    curve_points: tuple[int, ...] = ()
    """How many points each TPS curve is resampled to; by default, as many as most have."""
    held_out: bool = False
    """Where data has a test split and others, read the test split in place of the others."""
    skip_bad: bool = False
    """Leave out, with a warning, the samples that would otherwise be errors."""


@dataclass(frozen=True)
class Finding:
    """Something that the user should know about the data. An error stops training."""

    severity: Severity
    topic: str
    detail: str = ""
    skippable: bool = True
    """Whether leaving out a sample settles it."""
    sample: "Sample | None" = None
    """One that is worth looking at."""


@dataclass(frozen=True)
class TpsText:
    """A TPS record's lines, so that its ID, curves and comments are written again as they were."""

    file: Path
    title: list[str]
    landmarks: list[str]
    rest: list[str]


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    points: Floats
    """(P, 2), with NaN where a point is missing."""
    box: Box | None = None
    source: str = ""
    """Where the labels were read, as file:line."""
    size: Size | None = None
    """The image's width and height; None if the sample is unusable, for a reason in findings."""
    tps: TpsText | None = None
    score: float | None = None
    """For a model's labels, the probability that they are good."""
    point_scores: Floats | None = None
    """(P,), the same for each point, if it was asked for."""
    hidden: NDArray[np.bool_] | None = None
    """(P,), true where a point is labelled but marked as not visible; None if nothing says."""
    scale: float | None = None
    """The length of a pixel in the data's own units, such as millimetres."""
    orientation: int = 1
    """The EXIF orientation that made the image upright."""


@dataclass(frozen=True, eq=False)
class Dataset(HasScheme):
    samples: list[Sample]
    point_names: list[str]
    mirror_pairs: list[tuple[int, int]] | None = None
    """As declared by the format or the scheme."""
    whole_image: bool = False
    """Each image shows one object, and has no box. Otherwise a box of None follows the points."""
    scheme: Scheme | None = None
    formats: tuple[str, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    """What reading came across, including every sample that it left out."""
    all_points: "Dataset | None" = None
    """The same samples with all of their points, if only some were selected."""
    model_labelled: bool = False

    def shapes(self) -> Floats:
        """(N, P, 2)."""
        return np.stack([sample.points for sample in self.samples])


def bounds(points: Floats) -> Box:
    """The tightest box around the points that are present."""
    x1, y1 = np.fmin.reduce(points).tolist()
    x2, y2 = np.fmax.reduce(points).tolist()
    return x1, y1, x2, y2


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def printable(text: str) -> str:
    """Without the control characters that would break a line or steer a terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)

"""The types that describe a labelled data set.

All coordinates are 0-based pixels of the upright image (after EXIF orientation), with y down.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from facepin.errors import FacepinError
from facepin.geometry import Floats
from facepin.schemes import HasScheme, Scheme

# A box is (x1, y1, x2, y2), and a size is (width, height).
Box = tuple[float, float, float, float]
Size = tuple[int, int]
Units = Literal["pixels", "fractions", "percent", "scale"]
Severity = Literal["error", "warning", "note"]
Item = TypeVar("Item")
Key = TypeVar("Key")
# Saved predictions carry this text, so that they are not mistaken for a person's labels.
MODEL_LABELLED = "Model-labelled by facepin"


class DatasetError(FacepinError, ValueError):
    code = "bad-dataset"


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices about how to read data, mostly from the command-line flags."""

    points: str | None = None
    """Names, numbers and ranges of the points to keep, such as "36-47,nose"."""
    boxes: str | None = None
    """The name of a CSV file of boxes, "points" or "whole-image". None uses the data's boxes."""
    images: Path | None = None
    """The folder that holds the images, if they are not beside the labels."""
    y_axis: Literal["up", "down"] | None = None
    """The direction of the y axis in TPS and CSV files."""
    units: Units | None = None
    """The unit of the coordinates, for formats that do not define one."""
    exif: Literal["applied", "ignored"] | None = None
    """Whether the labelling tool rotated images according to their EXIF orientation."""
    label: str | None = None
    """The class of object to read, if a file has several."""
    tps_curves: bool = False
    """Take the points of TPS curves as further landmarks."""
    curve_points: tuple[int, ...] = ()
    """The number of points to resample each TPS curve to. The default is its most common count."""
    held_out: bool = False
    """If the data has a test split, read only that split. By default it is the one left out."""
    skip_bad: bool = False
    """Leave out, with a warning, the samples that would otherwise be errors."""

    def wants(self, label: str) -> bool:
        """Whether objects of the class `label` should be read."""
        return self.label is None or label.strip().casefold() == self.label.casefold()


@dataclass(frozen=True)
class Finding:
    """Something that the user should know about the data. An error stops training."""

    severity: Severity
    topic: str
    """The kind of problem. Findings with the same topic are printed together."""
    detail: str = ""
    """Where the problem is, usually starting with file:line."""
    skippable: bool = True
    """Whether --skip-bad can resolve this error by leaving out a sample."""
    sample: "Sample | None" = None
    """The sample concerned, if the contact sheet should show it."""


@dataclass(frozen=True)
class TpsText:
    """The original lines of a TPS record, kept so that it can be written back unchanged.

    `title` is the text before the file's first record, `landmarks` is the LM= line with its points,
    and `rest` is what follows them, such as the ID, curves and comments.
    """

    file: Path
    title: list[str]
    landmarks: list[str]
    rest: list[str]


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled object in one image."""

    image: Path
    points: Floats
    """The (P, 2) landmarks, with NaN for a missing point."""
    box: Box | None = None
    source: str = ""
    """Where the labels were read, as file:line."""
    size: Size | None = None
    """The image's width and height, or None if a finding says that the sample is unusable."""
    tps: TpsText | None = None
    score: float | None = None
    """For a model's prediction, its confidence that the fit is good, from 0 to 1."""
    point_scores: Floats | None = None
    """For a model's prediction, the (P,) confidence in each point, if it was requested."""
    hidden: NDArray[np.bool_] | None = None
    """(P,) flags for points that are labelled but occluded. None if the format does not say."""
    scale: float | None = None
    """The length of a pixel in the data's own units, such as millimetres."""
    orientation: int = 1
    """The EXIF orientation that made the image upright."""
    is_flipped: bool = False
    """In training: the labels refer to the image after it is flipped left to right."""

    @property
    def known_size(self) -> Size:
        """The image's width and height, for callers that have left out the unusable samples."""
        assert self.size is not None, "a labelled image has been read"
        return self.size

    def box_or_bounds(self) -> Box:
        """The sample's box, or else the tightest box around its points."""
        return self.box or bounds(self.points)

    def box_or_image(self) -> Box:
        """The sample's box, or else the whole image as a box."""
        return self.box or (0, 0, self.known_size[0] - 1, self.known_size[1] - 1)

    def visibility(self) -> list[int]:
        """COCO's flag for each point: 0 is missing, 1 is occluded and 2 is visible."""
        flags = np.where(False if self.hidden is None else self.hidden, 1, 2)
        return [int(flag) for flag in flags * ~np.isnan(self.points[:, 0])]

    def path_from(self, folder: Path) -> str:
        """The image's path relative to `folder`, with forward slashes."""
        return Path(os.path.relpath(self.image, folder)).as_posix()


@dataclass(frozen=True, eq=False)
class Dataset(HasScheme):
    samples: list[Sample]
    point_names: list[str]
    mirror_pairs: list[tuple[int, int]] | None = None
    """The points that swap when an image is mirrored, if the format or scheme declares them."""
    whole_image: bool = False
    """True if each image shows one object and has no box.

    If it is false, a sample without a box uses the box around its points.
    """
    scheme: Scheme | None = None
    formats: tuple[str, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    """The errors, warnings and notes from reading, including every sample that was left out."""
    all_points: "Dataset | None" = None
    """The same samples with all of their points, if only some were selected."""
    model_labelled: bool = False
    files: tuple[Path, ...] = ()
    """The annotation files and tables of boxes that were read."""

    def shapes(self) -> Floats:
        """The points of all samples, as one (N, P, 2) array."""
        return np.stack([sample.points for sample in self.samples])

    def by_image(self) -> dict[Path, list[Sample]]:
        return group_by(self.samples, lambda sample: sample.image)

    def origin(self) -> str:
        """The description that a saved file carries, where its format has room for one."""
        return MODEL_LABELLED if self.model_labelled else "Converted by facepin"


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Groups items by their key. Groups and their members keep the order of `items`."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def bounds(points: Floats) -> Box:
    """The tightest box around (P, 2) points, ignoring the missing ones."""
    x1, y1 = np.fmin.reduce(points).tolist()
    x2, y2 = np.fmax.reduce(points).tolist()
    return x1, y1, x2, y2


def first_few(items: Iterable[object], most: int = 5) -> str:
    """Lists the first `most` items for a message, as in "a, b and 3 more"."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def printable(text: str) -> str:
    """Replaces the control characters that would break a line or act as terminal commands."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)

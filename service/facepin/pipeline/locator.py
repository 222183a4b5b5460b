"""From pixels to fitted faces: choose where to start, then align. Stills and video share this."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from facepin.aligner import Aligner, Fits
from facepin.detection import DEFAULT_DETECTOR, Detector
from facepin.detection.search import Check
from facepin.errors import FacepinError, OptionError
from facepin.geometry import Array, Floats, Pixels, checked_image
from facepin.imaging import ImageHeader, ImageLimits, decode_image, read_header
from facepin.imaging.header import DEFAULT_LIMITS
from facepin.pipeline.options import CommonOptions
from facepin.pipeline.result import INCLUDES
from facepin.pipeline.stopwatch import Stopwatch


class NoDetectorError(FacepinError):
    code = "no-detector"

    def __init__(self) -> None:
        super().__init__(
            "there are no boxes, and no detector to find faces: give a box for each face, or "
            "start facepin without --detector none"
        )


def open_detector(name: str | None, commercial_only: bool | None = None) -> Detector | None:
    """What `--detector` names: by default the bundled one, and nothing for "none"."""
    if name and name.lower() == "none":
        return None
    return Detector(name or DEFAULT_DETECTOR, commercial_only=commercial_only)


def header_of(image: bytes | Pixels, limits: ImageLimits = DEFAULT_LIMITS) -> ImageHeader:
    if isinstance(image, bytes):
        return read_header(image, limits)
    height, width, _ = checked_image(image).shape
    return ImageHeader("array", width, height, 1)


@dataclass(slots=True)
class LazyImage:
    """An image file that is decoded when and as far as it is needed, or else an array.

    It also times the steps of the work on it, and calls `check` between them.
    """

    data: bytes | Pixels
    header: ImageHeader
    limits: ImageLimits = DEFAULT_LIMITS
    watch: Stopwatch = field(default_factory=Stopwatch)
    check: Check | None = None
    _decoded: dict[bool, Pixels] = field(default_factory=dict)

    def pixels(self, *, colour: bool = False, windows: Array | None = None) -> Pixels:
        """A file's own grey, or RGB; an array as it is. `windows` are all that will be read."""
        if not isinstance(self.data, bytes):
            return self.data
        if colour in self._decoded:
            return self._decoded[colour]
        pixels = decode_image(
            self.data, colour=colour, limits=self.limits, header=self.header, windows=windows
        ).pixels
        # Only a JPEG's grey is really decoded in part.
        if windows is None or (self.header.format != "JPEG" and not colour):
            self._decoded[colour] = pixels
        self.end_step("decode")
        return pixels

    def end_step(self, name: str) -> None:
        self.watch.lap(name)
        if self.check:
            self.check()


@dataclass(slots=True)
class Found:
    fits: Fits
    pixels: Pixels  # What they were fitted on.
    detection_scores: Floats | None = None
    truncated: bool = False

    def drop_below(self, min_score: float) -> None:
        if self.fits.scores is None:
            raise OptionError("min_score needs a model that scores its fits, and this one does not")
        kept = np.flatnonzero(self.fits.scores >= min_score).tolist()
        self.fits = take_fits(self.fits, kept)
        if self.detection_scores is not None:
            self.detection_scores = self.detection_scores[kept]


@dataclass(slots=True)
class Locator:
    """A model and a detector, with one request's options. It finds at most `max_boxes` faces."""

    aligner: Aligner
    detector: Detector | None
    options: CommonOptions
    max_boxes: int | None = None

    @property
    def can_search(self) -> bool:
        return self.aligner.card.whole_image or self.detector is not None

    @property
    def search_detector(self) -> Detector | None:
        """The detector that `search` runs: none for a model that fits the whole image."""
        return None if self.aligner.card.whole_image else self.detector

    def fit(
        self,
        image: LazyImage,
        boxes: ArrayLike | None,
        previous: ArrayLike | None = None,
        five_points: ArrayLike | None = None,
    ) -> Found:
        """Align the faces that the caller places, or with no start, those that a search finds."""
        if previous is not None or five_points is not None:
            return self._align(image.pixels(), boxes, previous=previous, five_points=five_points)
        if boxes is None:
            return self.search(image)
        is_sure_to_read_more = self.options.effort == "best" or self.aligner.roams
        if not isinstance(image.data, bytes) or is_sure_to_read_more or self._needs("pixels"):
            return self._align(image.pixels(), boxes)
        windows = self.aligner.windows(boxes)
        return self._align(image.pixels(windows=windows), boxes, more_pixels=image.pixels)

    def search(self, image: LazyImage) -> Found:
        if not self.can_search:
            raise NoDetectorError
        detector, options = self.search_detector, self.options
        if detector is None:
            return self._align(image.pixels(), None)
        detected = detector.detect(
            image.pixels(colour=detector.needs_colour),
            threshold=options.threshold,
            min_size=options.min_size,
            max_faces=options.max_faces,
            rotations=options.rotations,
            check=image.check,
        )
        image.end_step("detect")
        kept = np.s_[: self.max_boxes]
        five_points = detected.five_points[kept] if self.aligner.scheme else None
        found = self._align(image.pixels(), detected.boxes[kept], five_points=five_points)
        found.detection_scores = detected.scores[kept]
        found.truncated = len(found.detection_scores) < len(detected)
        return found

    def _align(self, pixels: Pixels, boxes: ArrayLike | None, **more: Any) -> Found:
        point_scores = "point_scores" in self.options.include or (
            self._needs("point_scores") and self.aligner.model.point_head is not None
        )
        more |= {"point_scores": point_scores, "pupils": "pupils" in self.options.include}
        return Found(self.aligner.fit(pixels, boxes, effort=self.options.effort, **more), pixels)

    def _needs(self, source: str) -> bool:
        return any(getattr(INCLUDES[name], source) for name in self.options.include)


def take_fits(fits: Fits, faces: list[int]) -> Fits:
    """Those rows of every array."""
    if faces == list(range(len(fits.boxes))):
        return fits
    return _map_fits(lambda array: array[faces], fits)


def join_fits(first: Fits, second: Fits) -> Fits:
    return _map_fits(lambda *arrays: np.concatenate(arrays), first, second)


def _map_fits(function: Callable[..., Any], *fits: Fits) -> Fits:
    columns = ([getattr(each, column.name) for each in fits] for column in fields(Fits))
    mapped: list[Any] = [None if arrays[0] is None else function(*arrays) for arrays in columns]
    return Fits(*mapped)

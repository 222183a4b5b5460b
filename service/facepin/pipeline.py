"""From an image's bytes and options to a result: the steps of every request, in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from facepin.aligner import Aligner, Fits
from facepin.arrays import Array, Pixels
from facepin.boxes import pixel_corners
from facepin.errors import FacepinError, LimitError, ModelError, UnknownModelError
from facepin.imaging import Header, ImageLimits, decode_image, read_header
from facepin.imaging.header import DEFAULT_LIMITS
from facepin.options import AlignOptions, excerpt
from facepin.results import Result, describe_faces, describe_image
from facepin.stopwatch import Stopwatch

MAX_BOXES = 5000


class NoDetectorError(FacepinError):
    code = "no-detector"

    def __init__(self) -> None:
        super().__init__(
            "there are no boxes, and no detector to find faces: give a box for each face, or "
            "start facepin with --detector yunet (or FACEPIN_DETECTOR=yunet)"
        )


@dataclass(frozen=True, slots=True)
class Job:
    """A request that has passed every check that needs no pixels."""

    data: bytes
    header: Header
    options: AlignOptions
    aligner: Aligner
    boxes: Array | None
    detect: bool
    colour: bool


@dataclass(frozen=True, slots=True)
class Located:
    pixels: Pixels  # The whole image in RGB, if the job asked for colour.
    fits: Fits
    result: Result


class Pipeline:
    """Thread-safe. The first aligner is the default."""

    def __init__(
        self,
        aligners: Sequence[Aligner],
        detector: None = None,
        limits: ImageLimits = DEFAULT_LIMITS,
        max_boxes: int = MAX_BOXES,
    ) -> None:
        self.aligners = {aligner.name: aligner for aligner in aligners}
        if len(self.aligners) < len(aligners):
            names = ", ".join(aligner.name for aligner in aligners)
            raise ModelError(f"two models have the same name: {names}")
        self.default = aligners[0]
        self.detector = detector
        self.limits = limits
        self.max_boxes = max_boxes

    def align(self, data: bytes, options: AlignOptions) -> Result:
        return self.locate(self.prepare(data, options)).result

    def aligner(self, name: str | None) -> Aligner:
        if not name:
            return self.default
        if name not in self.aligners:
            raise UnknownModelError(
                f"unknown model {excerpt(name)}; the models are {', '.join(self.aligners)}"
            )
        return self.aligners[name]

    def check_face_count(self, count: int) -> None:
        if count > self.max_boxes:
            raise LimitError(
                f"the request has {count:,} faces; the limit (max_boxes) is {self.max_boxes:,}"
            )

    def prepare(self, data: bytes, options: AlignOptions, *, colour: bool = False) -> Job:
        """The quick part. Ask for `colour` to draw on the image or cut from it afterwards."""
        aligner = self.aligner(options.model)
        count = options.face_count
        self.check_face_count(count or 0)
        header = read_header(data, self.limits)
        detect = count is None and not aligner.card.whole_image
        if detect and self.detector is None:
            raise NoDetectorError
        boxes = None
        if options.boxes is not None or count == 0:
            boxes = pixel_corners(
                options.boxes or [],
                options.box_format,
                options.box_units,
                header.width,
                header.height,
            )
        return Job(data, header, options, aligner, boxes, detect, colour)

    def locate(self, job: Job, watch: Stopwatch | None = None) -> Located:
        """The slow part: decode, detect, align, derive."""
        watch = watch or Stopwatch()
        options = job.options
        previous, five_points = options.previous, options.five_points
        if options.face_count == 0:
            previous = five_points = None
        only_boxes = job.boxes is not None and previous is None and five_points is None
        windows = job.aligner.windows(job.boxes) if only_boxes else None
        pixels = decode_image(
            job.data, limits=self.limits, header=job.header, windows=windows
        ).pixels
        watch.lap("decode")
        fits = job.aligner.fit(
            pixels,
            job.boxes,
            previous=previous,
            five_points=five_points,
            point_scores="point_scores" in options.include,
        )
        faces = describe_faces(fits)
        watch.lap("align")
        if job.colour:
            pixels = decode_image(
                job.data, colour=True, limits=self.limits, header=job.header
            ).pixels
            watch.lap("decode")
        return Located(pixels, fits, describe_image(job.aligner.name, job.header, faces))

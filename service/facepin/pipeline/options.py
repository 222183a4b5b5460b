"""The options of a request, which HTTP, the command line and Python all validate here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from facepin.aligner import Effort
from facepin.detection import DEFAULT_THRESHOLD
from facepin.errors import FacepinError, OptionError, excerpt, first_problem
from facepin.geometry import Floats
from facepin.pipeline.boxes import BoxFormat, BoxUnits, WrittenBox, read_boxes
from facepin.pipeline.result import INCLUDES, BoxList, PointList

# The allowed values of `include` are only known at run time, so type checkers see a plain string.
if TYPE_CHECKING:
    IncludeName = str
else:
    IncludeName = Literal[tuple(INCLUDES)]


def _read_names(written: object) -> object:
    """Split a string, or a list of strings, at commas and spaces, and drop repeated names."""
    items = [written] if isinstance(written, str) else written
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return written
    return list(dict.fromkeys(" ".join(items).replace(",", " ").split()))


def _read_shapes(written: object) -> Floats:
    """Convert one face's points, or a list of faces, to float32 (faces, points, 2)."""
    if isinstance(written, list) and not written:
        return np.empty((0, 0, 2), np.float32)
    try:
        with np.errstate(over="ignore"):
            shapes = np.array(written, np.float32, ndmin=3)
        if shapes.shape[2:] == (2,) and np.isfinite(shapes).all():
            return shapes
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("must be a list of faces, each a list of as many finite [x, y] points")


Boxes = Annotated[list[WrittenBox], PlainValidator(read_boxes, list[BoxList])]
Shapes = Annotated[Floats, PlainValidator(_read_shapes, list[PointList])]
IncludeNames = Annotated[tuple[IncludeName, ...], BeforeValidator(_read_names)]


class CommonOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str | None = Field(default=None, description="A name from /models")
    boxes: Boxes | None = Field(
        default=None,
        description="A box for each face. A box may also be an object with named corners, or with "
        "x, y, width and height. Without boxes or points, faces are detected",
    )
    box_format: BoxFormat = Field(default="xyxy", description="The order of a box's numbers")
    box_units: BoxUnits = Field(
        default="pixels", description="`relative` boxes are in fractions of the image's size"
    )
    include: IncludeNames = Field(default=(), description="More results for each face")
    effort: Effort = Field(
        default="auto",
        description="`auto` tries again where a fit is doubtful; `best` runs the larger network on "
        "every face",
    )
    threshold: float = Field(
        default=DEFAULT_THRESHOLD,
        ge=0.1,
        le=1,
        description="Detection: the minimum score of a face",
    )
    min_size: float | None = Field(
        default=None, gt=0, description="Detection: the minimum size of a face, in pixels"
    )
    max_faces: int | None = Field(
        default=None, ge=1, description="Detection: how many of the largest faces to keep"
    )
    rotations: bool = Field(
        default=False, description="Detection: try the other three orientations too"
    )


class AlignOptions(CommonOptions):
    previous: Shapes | None = Field(
        default=None, description="Each face's landmarks in the last frame, to start from"
    )
    five_points: Shapes | None = Field(
        default=None,
        description="Each face's eye centres, nose tip and mouth corners, to start from",
    )
    min_score: float = Field(
        default=0, ge=0, le=1, description="Leave out the faces whose score is below it"
    )

    @model_validator(mode="after")
    def _check_single_start(self) -> Self:
        if self.previous is not None and self.five_points is not None:
            raise OptionError("give either previous or five_points, not both")
        return self

    @property
    def face_count(self) -> int | None:
        """How many faces the caller gave boxes or points for, or None if they must be found."""
        for start in (self.previous, self.five_points, self.boxes):
            if start is not None:
                return len(start)
        return None

    def with_boxes(self, corners: Iterable[Sequence[float]]) -> Self:
        """A copy with these boxes, each x1, y1, x2, y2 in `box_units`."""
        boxes = [WrittenBox(tuple(box), "xyxy") for box in corners]
        return self.model_copy(update={"boxes": boxes})


class TrackOptions(CommonOptions):
    detect_every: int = Field(default=10, ge=1, description="Frames between searches for faces")
    min_score: float = Field(default=0.3, ge=0, le=1, description="Drop a face scoring below it")
    smooth: bool = Field(default=True, description="Smooth the points")


Options = TypeVar("Options", bound=CommonOptions)


def parse_options(values: Mapping[str, object]) -> AlignOptions:
    return parse_as(AlignOptions, values)


def parse_as(kind: type[Options], values: Mapping[str, object]) -> Options:
    """Validate options. Unlike pydantic's errors, these never quote a value, such as an image."""
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        first, (place, problem) = invalid.errors()[0], first_problem(invalid)
    if isinstance(cause := first.get("ctx", {}).get("error"), FacepinError):
        raise cause
    name = excerpt(place.partition(".")[0] or "options")
    if first["type"] == "extra_forbidden":
        raise OptionError(f"unknown option {name}; the options are {', '.join(kind.model_fields)}")
    raise OptionError(f"option {name}: {problem}")

"""Drop-in replacements for the landmark calls of dlib and face_recognition, on facepin's models.

    from facepin import dlib_api as dlib
    from facepin import dlib_api as face_recognition

The names follow those libraries, which is why the classes are in lower case. As in dlib,
coordinates are whole pixels, and a rectangle includes its right and bottom edges. Neither library
needs to be installed.
"""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import cv2
import numpy as np

from facepin.derived import REGIONS
from facepin.derived.points import as_68_points
from facepin.detection import DEFAULT_THRESHOLD
from facepin.errors import BoxError, ModelError, OptionError
from facepin.finding import load_aligner, load_detector
from facepin.geometry import Floats, Pixels, as_matrix, checked_image, similarity
from facepin.imaging import decode_image
from facepin.imaging.encode import encode_image
from facepin.imaging.resample import resample
from facepin.io.atomic import write_atomically
from facepin.schemes import IBUG68

Location = tuple[int, int, int, int]
rectangles = points = full_object_detections = chip_detailss = list

# The template of dlib's aligned crop, which it calls a chip: for each iBUG index, x and y as
# fractions of the unpadded chip's side. Only the left half and the midline are listed, and the
# right half is their mirror image. dlib does not use the jaw, the brows or the lower lip.
_CHIP_MIDDLE = 0.4901
_CHIP_LEFT = {
    **{27: (_CHIP_MIDDLE, 0.2034), 28: (_CHIP_MIDDLE, 0.3070), 29: (_CHIP_MIDDLE, 0.4098)},
    **{30: (_CHIP_MIDDLE, 0.5156), 33: (_CHIP_MIDDLE, 0.6281), 51: (_CHIP_MIDDLE, 0.7426)},
    **{31: (0.3669, 0.5873), 32: (0.4260, 0.6093), 36: (0.1217, 0.2164), 37: (0.1871, 0.1788)},
    **{38: (0.2658, 0.1799), 39: (0.3346, 0.2317), 40: (0.2609, 0.2451), 41: (0.1827, 0.2441)},
    **{48: (0.2541, 0.7802), 49: (0.3410, 0.7454), 50: (0.4289, 0.7274), 60: (0.2904, 0.7848)},
    **{61: (0.4281, 0.7787), 62: (_CHIP_MIDDLE, 0.7853)},
}
_CHIP = {index: complex(*place) for index, place in _CHIP_LEFT.items()}
_CHIP |= {b: 2 * _CHIP_MIDDLE - _CHIP[a].conjugate() for a, b in IBUG68.mirror_pairs if a in _CHIP}
_SMALL_REGIONS = {"nose_tip": [33], "left_eye": [36, 39], "right_eye": [45, 42]}
_DLIB_SMALLEST_FACE, _SMALLEST_FACE = 80, 24  # The smallest that each detector finds, in pixels.


class point:
    """Whole coordinates. Give x and y, or another point, which is rounded."""

    __slots__ = ("x", "y")
    x: Any
    y: Any

    def __init__(self, x: Any, y: Any = None) -> None:
        self.x, self.y = (_round(x.x), _round(x.y)) if y is None else (x, y)

    def __str__(self) -> str:
        return f"({self.x:g}, {self.y:g})"

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, point) and (self.x, self.y) == (other.x, other.y)

    def __add__(self, other: "point") -> "point":
        kind = dpoint if isinstance(other, dpoint) else type(self)
        return kind(self.x + other.x, self.y + other.y)

    def __sub__(self, other: "point") -> "point":
        kind = dpoint if isinstance(other, dpoint) else type(self)
        return kind(self.x - other.x, self.y - other.y)

    def __mul__(self, factor: float) -> "dpoint":
        return dpoint(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "dpoint":
        return dpoint(self.x / divisor, self.y / divisor)

    def normalize(self) -> "dpoint":
        return self / length(self)


class dpoint(point):
    """A point with fractional coordinates."""

    def __init__(self, x: Any, y: Any = None) -> None:
        self.x, self.y = map(float, (x.x, x.y) if y is None else (x, y))


def length(p: point) -> float:
    return math.hypot(p.x, p.y)


def _round(value: float) -> int:
    return math.floor(value + 0.5)


class Rectangle(Protocol):
    """Any object with these four methods, which includes the rectangles of the real dlib."""

    def left(self) -> float: ...
    def top(self) -> float: ...
    def right(self) -> float: ...
    def bottom(self) -> float: ...


def _edges(rect: Rectangle) -> tuple[float, float, float, float]:
    return rect.left(), rect.top(), rect.right(), rect.bottom()


class rectangle:
    five_points: Floats | None = None
    """Set by the detector. The predictor starts from them, which helps on tilted faces."""
    _point = point  # The type of its corners.

    def __init__(self, left: int = 0, top: int = 0, right: int = -1, bottom: int = -1) -> None:
        self._edges: tuple[Any, ...] = int(left), int(top), int(right), int(bottom)

    def left(self) -> Any:
        return self._edges[0]

    def top(self) -> Any:
        return self._edges[1]

    def right(self) -> Any:
        return self._edges[2]

    def bottom(self) -> Any:
        return self._edges[3]

    def is_empty(self) -> bool:
        return bool(self.right() < self.left() or self.bottom() < self.top())

    def width(self) -> Any:
        return 0 if self.is_empty() else self.right() - self.left() + 1

    def height(self) -> Any:
        return 0 if self.is_empty() else self.bottom() - self.top() + 1

    def area(self) -> Any:
        return self.width() * self.height()

    def center(self) -> point:
        return point(dpoint(self.left() + self.right(), self.top() + self.bottom()) / 2)

    dcenter = center  # dlib's Python interface rounds this one too.

    def tl_corner(self) -> point:
        return self._point(self.left(), self.top())

    def tr_corner(self) -> point:
        return self._point(self.right(), self.top())

    def bl_corner(self) -> point:
        return self._point(self.left(), self.bottom())

    def br_corner(self) -> point:
        return self._point(self.right(), self.bottom())

    def intersect(self, other: Rectangle) -> "rectangle":
        both = np.array([self._edges, _edges(other)])
        return type(self)(*both[:, :2].max(axis=0), *both[:, 2:].min(axis=0))

    def __add__(self, other: Any) -> "rectangle":
        """The smallest rectangle that holds this one and another, or this one and a point."""
        other = other if hasattr(other, "left") else rectangle(other.x, other.y, other.x, other.y)
        filled = [each for each in (self, other) if not each.is_empty()] or [self]
        both = np.array([_edges(each) for each in filled])
        return type(self)(*both[:, :2].min(axis=0), *both[:, 2:].max(axis=0))

    def contains(self, x: Any, y: int | None = None) -> bool:
        """Whether another rectangle, a point, or the coordinates x and y lie in this one."""
        if hasattr(x, "left"):
            return bool(self + x == self)
        x, y = (x.x, x.y) if y is None else (x, y)
        return bool(self.left() <= x <= self.right() and self.top() <= y <= self.bottom())

    def __eq__(self, other: Any) -> bool:
        return bool(hasattr(other, "left") and self._edges == _edges(other))

    def __hash__(self) -> int:
        return hash(self._edges)

    def __str__(self) -> str:
        return f"[{self.tl_corner()} {self.br_corner()}]"

    def __repr__(self) -> str:
        return "{}({:g},{:g},{:g},{:g})".format(type(self).__name__, *self._edges)


class drectangle(rectangle):
    """A rectangle with fractional edges."""

    _point = dpoint

    def __init__(self, left: float, top: float, right: float, bottom: float) -> None:
        self._edges = float(left), float(top), float(right), float(bottom)


def translate_rect(rect: Rectangle, p: point) -> rectangle:
    return rectangle(*np.add(_edges(rect), (p.x, p.y, p.x, p.y)))


def grow_rect(rect: Rectangle, num: int) -> rectangle:
    return rectangle(*np.add(_edges(rect), (-num, -num, num, num)))


def shrink_rect(rect: Rectangle, num: int) -> rectangle:
    return grow_rect(rect, -num)


def scale_rect(rect: Rectangle, scale: float) -> rectangle:
    """Multiply each edge by `scale`. As in dlib, halves are rounded away from zero."""
    edges = np.multiply(_edges(rect), scale)
    return rectangle(*(edges + np.copysign(0.5, edges)))


@dataclass(slots=True)
class full_object_detection:
    rect: Rectangle
    _parts: list[point] = field(repr=False)

    @property
    def num_parts(self) -> int:
        return len(self._parts)

    def part(self, idx: int) -> point:
        return self._parts[idx]

    def parts(self) -> list[point]:
        return list(self._parts)


class fhog_object_detector:
    """facepin's bundled detector, which also finds profiles and smaller faces than dlib's."""

    def __call__(self, image: Pixels, upsample_num_times: int = 0) -> list[rectangle]:
        """The faces in a uint8 image, largest first.

        Without upsampling, a large photo is reduced first; with it, it is searched at full size.
        """
        return self.run(image, upsample_num_times)[0]

    def run(
        self, image: Pixels, upsample_num_times: int = 0, adjust_threshold: float = 0.0
    ) -> tuple[list[rectangle], list[float], list[int]]:
        """The faces, their scores from 0 to 1, and dlib's sub-detector indices, here always 0.

        `adjust_threshold` is on dlib's scale: below 0 it finds more faces, and above 0 fewer.
        """
        smallest = min(_DLIB_SMALLEST_FACE / 2**upsample_num_times, _SMALLEST_FACE)
        detector = load_detector()
        assert detector
        found = detector.detect(
            image,
            threshold=_threshold(adjust_threshold),
            min_size=smallest if upsample_num_times else None,
        )
        faces = [rectangle(*box) for box in found.boxes.round()]
        for face, five_points in zip(faces, found.five_points, strict=True):
            face.five_points = five_points
        return faces, found.scores.tolist(), [0] * len(faces)


def _threshold(adjustment: float) -> float:
    """Our threshold, which is a probability, for an adjustment of dlib's, which is a margin.

    Margins reach about 3, so a positive adjustment moves the logit, and only approaches 1. The
    rate of 2 is low enough that a face which dlib keeps is kept here too.
    """
    if adjustment <= 0:
        return max(DEFAULT_THRESHOLD + adjustment, 0.1)
    return 1 / (1 + (1 / DEFAULT_THRESHOLD - 1) * math.exp(-2 * adjustment))


def get_frontal_face_detector() -> fhog_object_detector:
    return fhog_object_detector()


class shape_predictor:
    """Finds landmarks. `model` is a bundled name or a .facepin file; by default face68-open."""

    def __init__(self, model: str | Path | None = None) -> None:
        if model and str(model).lower().endswith((".dat", ".dat.bz2")):
            raise ModelError(
                f"{model} is a model of dlib's. Name a bundled one in its place, such as "
                f"'face68-open', or import it: run `facepin-trainer import {model} --out "
                "dlib.facepin`, and give 'dlib.facepin'"
            )
        self._aligner = load_aligner(model)

    def __call__(self, image: Pixels, box: Rectangle) -> full_object_detection:
        """The points of the face in `box`, in a uint8 image, HxW grey or HxWx3 RGB.

        Like dlib's, it answers for any rectangle. One that is empty, or lies outside the picture,
        gets the model's mean shape.
        """
        five_points = getattr(box, "five_points", None) if self._aligner.has_face_scheme else None
        try:
            [landmarks] = self._aligner.fit(image, _edges(box), five_points=five_points).landmarks
        except BoxError:
            low, high = np.reshape(_edges(box), (2, 2))
            landmarks = (low + high) / 2 + self._aligner.model.output_mean * (high - low)
        parts = [point(_round(x), _round(y)) for x, y in landmarks.tolist()]
        return full_object_detection(box, parts)


@dataclass(slots=True)
class chip_details:
    """Where a chip lies in its photo: `rect`, rotated about its centre by `angle` in radians."""

    rect: drectangle
    angle: float
    rows: int
    cols: int


def get_face_chip_details(det: Any, size: int = 200, padding: float = 0.2) -> Any:
    """The `chip_details` of an upright square crop with dlib's framing, or a list for a list.

    Args:
        det: A result of `shape_predictor` with 68 points, or a list of them.
        size: The crop's side in pixels.
        padding: The margin on each side, as a fraction of the face's size.
    """
    if isinstance(det, Iterable):
        return [get_face_chip_details(face, size, padding) for face in det]
    if size < 1 or padding < 0:
        raise OptionError("a chip needs a size of at least 1, and a padding of at least 0")
    found = as_68_points([(part.x, part.y) for part in det.parts()])[list(_CHIP)] @ (1, 1j)
    template = (np.array([*_CHIP.values()]) - (0.5 + 0.5j)) / (1 + 2 * padding)
    factor, centre = map(complex, similarity(template, found))
    half = (abs(factor) - 1) / 2  # A rectangle's edges are the centres of its outermost pixels.
    rect = drectangle(
        centre.real - half, centre.imag - half, centre.real + half, centre.imag + half
    )
    return chip_details(rect, cmath.phase(factor), size, size)


def extract_image_chip(img: Pixels, chip_location: chip_details) -> Pixels:
    """Cut a square chip from a uint8 image, grey or RGB."""
    rect, size = chip_location.rect, chip_location.cols
    factor = cmath.rect(max(size - 1, 1) / max(rect.width() - 1, 1), -chip_location.angle)
    centre = complex(rect.left() + rect.right(), rect.top() + rect.bottom()) / 2
    shift = (size - 1) / 2 * (1 + 1j) - factor * centre
    matrix = as_matrix(factor, shift)
    return resample(checked_image(img)[..., :3], matrix, size, interpolation=cv2.INTER_LINEAR)


def get_face_chip(
    img: Pixels, face: full_object_detection, size: int = 150, padding: float = 0.25
) -> Pixels:
    """An upright square crop. `size` and `padding` are as in `get_face_chip_details`."""
    return extract_image_chip(img, get_face_chip_details(face, size, padding))


def get_face_chips(
    img: Pixels, faces: Iterable[full_object_detection], size: int = 150, padding: float = 0.25
) -> list[Pixels]:
    return [get_face_chip(img, face, size, padding) for face in faces]


def save_face_chip(
    img: Pixels,
    face: full_object_detection,
    chip_filename: str | Path,
    size: int = 150,
    padding: float = 0.25,
) -> None:
    """Write the chip to `chip_filename` plus ".jpg". As in dlib, it replaces such a file."""
    chip = checked_image(get_face_chip(img, face, size, padding))
    rgb = np.broadcast_to(chip, (size, size, 3))
    write_atomically(Path(f"{chip_filename}.jpg"), encode_image(rgb, "jpeg"))


def save_face_chips(
    img: Pixels,
    faces: Sequence[full_object_detection],
    chip_filename: str | Path,
    size: int = 150,
    padding: float = 0.25,
) -> None:
    """Like `save_face_chip`. If there are several faces, their names end in _1, _2 and so on."""
    for number, face in enumerate(faces, 1):
        name = f"{chip_filename}_{number}" if len(faces) > 1 else chip_filename
        save_face_chip(img, face, name, size, padding)


def load_image_file(file: str | Path | BinaryIO, mode: str = "RGB") -> Pixels:
    """Decode a path or an open file to "RGB" or to grey ("L"), upright by its EXIF orientation."""
    if mode not in ("RGB", "L"):
        raise OptionError("mode must be 'RGB' or 'L'")
    data = Path(file).read_bytes() if isinstance(file, str | Path) else file.read()
    return decode_image(data, colour=mode == "RGB").pixels


def load_rgb_image(filename: str | Path) -> Pixels:
    return load_image_file(filename)


def load_grayscale_image(filename: str | Path) -> Pixels:
    return load_image_file(filename, "L")


def face_locations(
    img: Pixels, number_of_times_to_upsample: int = 1, model: str = "hog"
) -> list[Location]:
    """Each face's (top, right, bottom, left), clipped to the image. `model` is ignored."""
    faces = fhog_object_detector()(img, number_of_times_to_upsample)
    height, width = img.shape[:2]
    return [
        (
            max(face.top(), 0),
            min(face.right(), width),
            min(face.bottom(), height),
            max(face.left(), 0),
        )
        for face in faces
    ]


def face_landmarks(
    face_image: Pixels, face_locations: Sequence[Location] | None = None, model: str = "large"
) -> list[dict[str, list[tuple[int, int]]]]:
    """Each face's points by region.

    Args:
        face_image: uint8, grey or RGB.
        face_locations: As `face_locations` gives them. Without them, the faces are detected.
        model: "large" gives all 68 points, and "small" the eyes' corners and the nose.
    """
    if model not in ("large", "small"):
        raise OptionError("model must be 'large' or 'small'")
    if face_locations is None:
        boxes = fhog_object_detector()(face_image, 1)
    else:
        boxes = [rectangle(left, top, right, bottom) for top, right, bottom, left in face_locations]
    regions, predictor = REGIONS if model == "large" else _SMALL_REGIONS, shape_predictor()
    faces = ([(part.x, part.y) for part in predictor(face_image, box).parts()] for box in boxes)
    return [
        {name: [face[i] for i in indices] for name, indices in regions.items()} for face in faces
    ]


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"facepin.dlib_api has no {name!r}: it finds faces and their landmarks, and has nothing "
        "that recognises people, shows windows or trains"
    )

"""Drop-in replacements for the landmark calls of dlib and face_recognition, on facepin's models.

    from facepin import dlib_api as dlib
    from facepin import dlib_api as face_recognition

The names follow those libraries, which is why the classes are in lower case. As in dlib,
coordinates are whole pixels, and a rectangle includes its right and bottom edges. Neither library
needs to be installed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import cv2
import numpy as np

from facepin.derived import REGIONS
from facepin.derived.points import as_68_points
from facepin.detection import DEFAULT_THRESHOLD
from facepin.errors import ModelError, OptionError
from facepin.finding import load_aligner, load_detector
from facepin.geometry import Floats, Pixels, as_matrix, checked_image, similarity
from facepin.imaging import decode_image
from facepin.imaging.resample import resample
from facepin.schemes import IBUG68

Location = tuple[int, int, int, int]
rectangles = points = full_object_detections = list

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


@dataclass(slots=True)
class point:
    x: int
    y: int

    def __str__(self) -> str:
        return f"({self.x}, {self.y})"

    def __add__(self, other: "point") -> "point":
        return point(self.x + other.x, self.y + other.y)

    def __sub__(self, other: "point") -> "point":
        return point(self.x - other.x, self.y - other.y)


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

    def __init__(self, left: int = 0, top: int = 0, right: int = -1, bottom: int = -1) -> None:
        self._edges = int(left), int(top), int(right), int(bottom)

    def left(self) -> int:
        return self._edges[0]

    def top(self) -> int:
        return self._edges[1]

    def right(self) -> int:
        return self._edges[2]

    def bottom(self) -> int:
        return self._edges[3]

    def is_empty(self) -> bool:
        return self.right() < self.left() or self.bottom() < self.top()

    def width(self) -> int:
        return 0 if self.is_empty() else self.right() - self.left() + 1

    def height(self) -> int:
        return 0 if self.is_empty() else self.bottom() - self.top() + 1

    def area(self) -> int:
        return self.width() * self.height()

    def center(self) -> point:
        return point((self.left() + self.right() + 1) // 2, (self.top() + self.bottom() + 1) // 2)

    def tl_corner(self) -> point:
        return point(self.left(), self.top())

    def br_corner(self) -> point:
        return point(self.right(), self.bottom())

    def intersect(self, other: Rectangle) -> "rectangle":
        both = np.array([self._edges, _edges(other)])
        return rectangle(*both[:, :2].max(axis=0), *both[:, 2:].min(axis=0))

    def contains(self, x: Any, y: int | None = None) -> bool:
        """Whether another rectangle, a point, or the coordinates x and y lie in this one."""
        if hasattr(x, "left"):
            return bool(self.intersect(x) == x)
        x, y = (x.x, x.y) if y is None else (x, y)
        return bool(self.left() <= x <= self.right() and self.top() <= y <= self.bottom())

    def __eq__(self, other: Any) -> bool:
        return bool(hasattr(other, "left") and self._edges == _edges(other))

    def __hash__(self) -> int:
        return hash(self._edges)

    def __str__(self) -> str:
        return f"[{self.tl_corner()} {self.br_corner()}]"

    def __repr__(self) -> str:
        return "rectangle({},{},{},{})".format(*self._edges)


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

        `adjust_threshold` is added to the score that a face needs.
        """
        smallest = min(_DLIB_SMALLEST_FACE / 2**upsample_num_times, _SMALLEST_FACE)
        detector = load_detector()
        assert detector
        found = detector.detect(
            image,
            threshold=min(max(DEFAULT_THRESHOLD + adjust_threshold, 0.1), 1),
            min_size=smallest if upsample_num_times else None,
        )
        faces = [rectangle(*box) for box in found.boxes.round()]
        for face, five_points in zip(faces, found.five_points, strict=True):
            face.five_points = five_points
        return faces, found.scores.tolist(), [0] * len(faces)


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
        """The points of the face in `box`, in a uint8 image, HxW grey or HxWx3 RGB."""
        five_points = getattr(box, "five_points", None) if self._aligner.has_face_scheme else None
        [landmarks] = self._aligner.fit(image, _edges(box), five_points=five_points).landmarks
        rounded = np.floor(landmarks + 0.5).astype(int).tolist()
        return full_object_detection(box, [point(x, y) for x, y in rounded])


def get_face_chip(
    img: Pixels, face: full_object_detection, size: int = 150, padding: float = 0.25
) -> Pixels:
    """An upright square crop with dlib's framing.

    Args:
        img: uint8, grey or RGB.
        face: A result of `shape_predictor` with 68 points.
        size: The crop's side in pixels.
        padding: The margin on each side, as a fraction of the face's size.
    """
    if size < 1 or padding < 0:
        raise OptionError("a chip needs a size of at least 1, and a padding of at least 0")
    found = as_68_points([(part.x, part.y) for part in face.parts()])[list(_CHIP)] @ (1, 1j)
    factor, centre = similarity(
        (np.array([*_CHIP.values()]) - (0.5 + 0.5j)) / (1 + 2 * padding), found
    )
    # Invert the transform. dlib puts the centres of the chip's outermost pixels half a photo pixel
    # inside the square that it cuts, so both sides of the ratio are one pixel shorter.
    factor = max(size - 1, 1) / max(float(abs(factor)) - 1, 1) * np.exp(-1j * np.angle(factor))
    shift = (size - 1) / 2 * (1 + 1j) - factor * centre
    matrix = as_matrix(complex(factor), complex(shift))
    return resample(checked_image(img)[..., :3], matrix, size, interpolation=cv2.INTER_LINEAR)


def get_face_chips(
    img: Pixels, faces: Iterable[full_object_detection], size: int = 150, padding: float = 0.25
) -> list[Pixels]:
    return [get_face_chip(img, face, size, padding) for face in faces]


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

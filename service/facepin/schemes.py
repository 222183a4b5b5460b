"""Landmark schemes: standard sets of face points, in which each index has a known meaning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from facepin.geometry import Array, Floats


@dataclass(frozen=True)
class Scheme:
    """A standard set of face points. Left and right are as an upright face is seen in an image."""

    name: str
    """The value of `scheme` in a model card."""
    point_names: list[str]
    mirror_pairs: list[tuple[int, int]]
    """Points that change places when the image is mirrored."""
    regions: Mapping[str, list[int]]
    """Named outlines, with the keys and order that the face_recognition package uses."""
    left_eye: slice
    right_eye: slice
    outer_eye_corners: tuple[int, int]
    nose_tip: int
    mouth_corners: tuple[int, int]

    @property
    def eyes(self) -> slice:
        return slice(self.left_eye.start, self.right_eye.stop)

    def five_points(self, landmarks: Floats) -> Floats:
        """Eye centres, nose tip and mouth corners, as (..., 5, 2), from (..., points, 2)."""
        eyes = [landmarks[..., eye, :].mean(axis=-2) for eye in (self.left_eye, self.right_eye)]
        others = [landmarks[..., point, :] for point in (self.nose_tip, *self.mouth_corners)]
        return np.stack([*eyes, *others], axis=-2)


# x, y and depth of ten points on an average head, in units of the distance between its outer eye
# corners. The first five are a detector's five points, and the others bound the face.
_AVERAGE_HEAD = np.array(
    [
        *((-0.35, 0, -0.08), (0.35, 0, -0.08)),  # eye centres
        (0, 0.38, -0.47),  # nose tip
        *((-0.31, 0.72, -0.02), (0.31, 0.72, -0.02)),  # mouth corners
        *((-0.79, 0.03, 0.74), (0.79, 0.03, 0.74)),  # ears
        *((-0.45, -0.27, -0.17), (0.45, -0.27, -0.17)),  # brows
        (0, 1.23, 0),  # chin
    ]
)
OUTLINE_TEMPLATE = _AVERAGE_HEAD[:, :2].astype(np.float32)
# (10, 5): each of the ten points as an affine combination of the first five.
_HOMOGENEOUS = np.insert(_AVERAGE_HEAD, 3, 1, axis=1)
_TO_OUTLINE = _HOMOGENEOUS @ np.linalg.pinv(_HOMOGENEOUS[:5])


def outline_of(five_points: Floats) -> Floats:
    """Estimate OUTLINE_TEMPLATE's ten points, (..., 10, 2), from a detector's five, (..., 5, 2).

    The nose tip lies off the plane of the eyes and mouth, so the estimate follows yaw and pitch.
    """
    return np.asarray(_TO_OUTLINE @ five_points, np.float32)


_IBUG_PARTS = {
    "jaw": 17,
    "left_eyebrow": 5,
    "right_eyebrow": 5,
    "nose_bridge": 4,
    "nose_base": 5,
    "left_eye": 6,
    "right_eye": 6,
    "outer_lips": 12,
    "inner_lips": 8,
}

IBUG68 = Scheme(
    name="ibug68",
    point_names=[f"{part}_{at}" for part, count in _IBUG_PARTS.items() for at in range(count)],
    mirror_pairs=[
        *((point, 16 - point) for point in range(8)),
        *((point, 43 - point) for point in range(17, 22)),
        *((31, 35), (32, 34)),
        *((36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46)),
        *((48, 54), (49, 53), (50, 52), (55, 59), (56, 58)),
        *((60, 64), (61, 63), (65, 67)),
    ],
    regions={
        "chin": [*range(17)],
        "left_eyebrow": [*range(17, 22)],
        "right_eyebrow": [*range(22, 27)],
        "nose_bridge": [*range(27, 31)],
        "nose_tip": [*range(31, 36)],
        "left_eye": [*range(36, 42)],
        "right_eye": [*range(42, 48)],
        "top_lip": [*range(48, 55), 64, 63, 62, 61, 60],
        "bottom_lip": [*range(54, 60), 48, 60, 67, 66, 65, 64],
    },
    left_eye=slice(36, 42),
    right_eye=slice(42, 48),
    outer_eye_corners=(36, 45),
    nose_tip=30,
    mouth_corners=(48, 54),
)

SCHEMES = {IBUG68.name: IBUG68}


class HasScheme:
    """A base class for models and data sets, with the two questions to ask of their `scheme`."""

    if TYPE_CHECKING:

        @property
        def scheme(self) -> Scheme | None: ...

    @property
    def has_face_scheme(self) -> bool:
        """Whether the points outline a whole face, in any of the schemes that facepin knows."""
        return self.scheme is not None

    @property
    def is_ibug68(self) -> bool:
        """Whether the points are iBUG's 68. Code that uses iBUG's point indices must ask this."""
        return self.scheme is not None and self.scheme.name == IBUG68.name


def mirror_order(pairs: list[tuple[int, int]], points: int) -> Array:
    """For each point, the index of the point that takes its place when the image is mirrored."""
    order = np.arange(points)
    for first, second in pairs:
        order[first], order[second] = second, first
    return order


MIRRORED_ORDER = mirror_order(IBUG68.mirror_pairs, len(IBUG68.point_names))

# The vertices of MediaPipe's face mesh that the close-up networks give. The eye on the image's left
# comes first, and the other is in the order of its mirror image.
LID_VERTICES = np.array(
    [
        (33, 246, 161, 160, 159, 158, 157, 173, 133, 155, 154, 153, 145, 144, 163, 7),
        (263, 466, 388, 387, 386, 385, 384, 398, 362, 382, 381, 380, 374, 373, 390, 249),
    ]
)
IRIS_VERTICES = np.array([(468, 469, 470, 471, 472), (473, 476, 475, 474, 477)])
LIP_VERTICES = np.ravel(
    [
        (61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291, 375, 321, 405, 314, 17, 84, 181, 91, 146),
        (78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308, 324, 318, 402, 317, 14, 87, 178, 88, 95),
    ]
)

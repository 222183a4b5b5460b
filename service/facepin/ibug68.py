"""iBUG's 68-point face scheme. "First" eye and brow are those on the image's left."""

import numpy as np

from facepin.arrays import Floats

SCHEME = "ibug68"
FIRST_EYE = slice(36, 42)
SECOND_EYE = slice(42, 48)
EYES = slice(36, 48)
OUTER_EYE_CORNERS = (36, 45)
NOSE_TIP = 30
MOUTH_CORNERS = (48, 54)

_PARTS = {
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
POINT_NAMES = [f"{part}_{index}" for part, count in _PARTS.items() for index in range(count)]

MIRROR_PAIRS = [
    *((point, 16 - point) for point in range(8)),
    *((point, 43 - point) for point in range(17, 22)),
    *((31, 35), (32, 34)),
    *((36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46)),
    *((48, 54), (49, 53), (50, 52), (55, 59), (56, 58)),
    *((60, 64), (61, 63), (65, 67)),
]


def five_points(landmarks: Floats) -> Floats:
    """Eye centres, nose tip and mouth corners, in ArcFace's order: (..., 68, 2) to (..., 5, 2)."""
    eyes = [landmarks[..., eye, :].mean(axis=-2) for eye in (FIRST_EYE, SECOND_EYE)]
    others = [landmarks[..., point, :] for point in (NOSE_TIP, *MOUTH_CORNERS)]
    return np.stack([*eyes, *others], axis=-2)

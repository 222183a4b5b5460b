"""Named groups of points, with the keys and order that the face_recognition package uses."""

import numpy as np
from numpy.typing import ArrayLike

from facepin.arrays import Floats
from facepin.derived.points import as_68_points

REGIONS = {
    "chin": [*range(17)],
    "left_eyebrow": [*range(17, 22)],
    "right_eyebrow": [*range(22, 27)],
    "nose_bridge": [*range(27, 31)],
    "nose_tip": [*range(31, 36)],
    "left_eye": [*range(36, 42)],
    "right_eye": [*range(42, 48)],
    "top_lip": [*range(48, 55), 64, 63, 62, 61, 60],
    "bottom_lip": [*range(54, 60), 48, 60, 67, 66, 65, 64],
}


def face_regions(landmarks: ArrayLike) -> dict[str, Floats]:
    """Each region's points, (..., K, 2). Left and right are the sides of the image."""
    points = as_68_points(landmarks).astype(np.float32)
    return {name: points.take(indices, axis=-2) for name, indices in REGIONS.items()}

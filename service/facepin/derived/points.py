"""Checking that landmarks are iBUG's 68 points, and selecting named groups of them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from facepin.aligner import Aligner
from facepin.errors import OptionError
from facepin.geometry import Array, Floats
from facepin.schemes import IBUG68

REGIONS = IBUG68.regions


class MissingPointsError(OptionError):
    code = "missing-points"


def require_ibug68(aligner: Aligner, job: str) -> None:
    """Raise unless the model gives iBUG's 68 points. `job` names the feature in the message."""
    if not aligner.is_ibug68:
        raise MissingPointsError(
            f"{job} needs iBUG's 68 face points, and model '{aligner.name}' has "
            f"{len(aligner.card.point_names)} points of another scheme"
        )


def as_68_points(landmarks: ArrayLike) -> Array:
    """Validate landmarks, and copy them to float64 (..., 68, 2). An empty list means no faces."""
    try:
        points = np.array(landmarks, np.float64, order="C")
    except (TypeError, ValueError):
        raise MissingPointsError("landmarks must be numbers, such as face.landmarks") from None
    if points.shape == (0,):
        return points.reshape(0, 68, 2)
    if points.shape[-2:] != (68, 2):
        raise MissingPointsError(
            f"iBUG's 68 points are needed, as (68, 2) or (N, 68, 2), not shape {points.shape}"
        )
    # The sum of squares is NaN or infinite if any value is, and is quicker than `np.isfinite`.
    if not math.isfinite(np.vdot(points, points)):
        raise MissingPointsError("some landmarks are not finite numbers")
    return points


def split_columns(values: Array) -> list[Array]:
    """Split (..., K) into K arrays, each with a value per face. One face gives K scalars."""
    return [values.take(column, -1) for column in range(values.shape[-1])]


def five_points(landmarks: ArrayLike) -> Floats:
    """The eye centres, nose tip and mouth corners, (..., 5, 2), in ArcFace's order.

    Args:
        landmarks: (68, 2) or (N, 68, 2).
    """
    return IBUG68.five_points(as_68_points(landmarks).astype(np.float32))


def face_regions(landmarks: ArrayLike) -> dict[str, Floats]:
    """Each region's points, (..., K, 2), named and ordered as the face_recognition package does.

    Args:
        landmarks: (68, 2) or (N, 68, 2). Left and right are the sides of the image.
    """
    points = as_68_points(landmarks).astype(np.float32)
    return {name: points.take(indices, axis=-2) for name, indices in REGIONS.items()}

"""How far the eyes and the mouth are open, and whether they can be seen."""

from typing import Annotated, NamedTuple

from numpy.typing import ArrayLike

from facepin.derived.points import Landmarks, split_columns
from facepin.derived.pose import fit_heads
from facepin.geometry import Array

SHUT_BELOW = 0.2
"""An eye whose opening is below this is probably shut."""


class Openings(NamedTuple):
    """Height over width, as seen from the front. Left and right are the sides of the image.

    An eye or mouth that cannot be seen is NaN in Python, and null in JSON.
    """

    left: Annotated[Array, float | None, "The eye on the image's left, for an upright face."]
    right: Annotated[Array, float | None, "The eye on the image's right."]
    mouth: Annotated[Array, float | None, "The gap between the lips."]


def eye_openings(landmarks: Landmarks, point_scores: ArrayLike | None = None) -> Openings:
    """The eye aspect ratio of each eye, and the same for the lips, corrected for the head's pose.

    Args:
        landmarks: A `Face`, which knows what is covered; or points, (68, 2) or (N, 68, 2).
        point_scores: (68,) or (N, 68), to tell what is covered among bare points.
    """
    return Openings(*split_columns(fit_heads(landmarks, point_scores)["openings"].astype(float)))

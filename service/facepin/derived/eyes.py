"""How far the eyes and the mouth are open, and whether they can be seen."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from facepin.derived import kernels
from facepin.derived.pose import fit_heads
from facepin.geometry import Array

SHUT_BELOW = 0.2
"""The suggested threshold for a shut eye."""


class Openings(NamedTuple):
    """Height over width, as seen from the front; NaN for an eye or mouth that cannot be seen.

    Left and right are the sides of the image, for an upright face.
    """

    left: Array
    right: Array
    mouth: Array


def eye_openings(landmarks: ArrayLike, point_scores: ArrayLike | None = None) -> Openings:
    """The eye aspect ratio of each eye, and the same for the lips, corrected for the head's pose.

    Args:
        landmarks: (68, 2) or (N, 68, 2).
        point_scores: (68,) or (N, 68), from `point_scores=True`. Without them, an eye that is
            turned away is still NaN, but one that is covered is not.
    """
    ratios = fit_heads(landmarks, point_scores)[..., kernels.RATIOS : kernels.COVERED].astype(float)
    return Openings(*map(ratios.take, range(3), (-1, -1, -1)))

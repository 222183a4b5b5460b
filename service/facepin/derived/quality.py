"""Whether a face is good enough for an ID photo or for recognition."""

from typing import Annotated, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from facepin.derived import quality_kernels
from facepin.derived.points import as_68_points, split_columns
from facepin.derived.pose import fit_heads
from facepin.geometry import Array, Pixels, checked_image

SUGGESTED_LEAST = {"eye_distance": 60.0, "sharpness": 0.35, "brightness": 0.35, "inside": 0.99}
"""The suggested minimum of each measure for an ID photo, in which nothing may be covered either."""


class Quality(NamedTuple):
    """Measures of a face's size, focus, light and completeness.

    An ID photo should have an eye_distance of at least 60, a sharpness and a brightness of 0.35,
    and 0.99 inside. Brightness counts the whites of the eyes, so that dark skin does not read as
    poor light. Without point scores, the last two are None in Python, and null in JSON.
    """

    eye_distance: Annotated[Array, float, "Pixels between the centres of the eyes."]
    sharpness: Annotated[Array, float, "0 to 1: how steep the edges of the features are."]
    brightness: Annotated[Array, float, "0 to 1: the grey level of the face's lightest parts."]
    inside: Annotated[Array, float, "0 to 1: the share of the face that lies in the image."]
    eyes_covered: Annotated[Array | None, bool | None, "An eye faces the camera but is hidden."]
    mouth_covered: Annotated[Array | None, bool | None, "The mouth faces the camera but is hidden."]


def face_quality(
    image: Pixels, landmarks: ArrayLike, point_scores: ArrayLike | None = None
) -> Quality:
    """Measures of each face's size, focus, light and completeness.

    Args:
        image: uint8, grey or RGB.
        landmarks: (68, 2) or (N, 68, 2).
        point_scores: (68,) or (N, 68), from `point_scores=True`, to tell what is covered.
    """
    measures = split_columns(measure_faces(image, landmarks))
    if point_scores is not None:
        left, right, mouth = split_columns(fit_heads(landmarks, point_scores)["covered"] > 0)
        return Quality._make([*measures, left | right, mouth])
    return Quality._make([*measures, None, None])


def measure_faces(image: Pixels, landmarks: ArrayLike) -> Array:
    """The first four fields of `Quality`, as (..., 4)."""
    image, points = checked_image(image), as_68_points(landmarks)
    faces = points.reshape(-1, 68, 2)
    measures = np.empty((len(faces), 4))
    quality_kernels.measure_faces(image, faces, measures)
    # The kernel only says whether all points are in the image. The other faces need the areas.
    for face, is_inside in enumerate(measures[:, 3].tolist()):
        if not is_inside:
            measures[face, 3] = _share_inside(faces[face], image.shape[1], image.shape[0])
    return measures.reshape(*points.shape[:-2], 4)


def _share_inside(points: Array, width: int, height: int) -> float:
    """The fraction of the landmarks' convex hull that lies in an image of this size."""
    outline = cv2.convexHull((points + 0.5).astype(np.float32))
    picture = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    area = cv2.contourArea(outline)
    return min(max(cv2.intersectConvexConvex(outline, picture)[0], 0) / area, 1) if area else 0.0

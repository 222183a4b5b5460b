"""Whether a face is good enough for an ID photo or for recognition."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from facepin.derived import kernels
from facepin.derived.points import as_68_points
from facepin.derived.pose import fit_heads
from facepin.geometry import Array, Pixels, checked_image

SUGGESTED_LEAST = {"eye_distance": 60.0, "sharpness": 0.35, "brightness": 0.35, "inside": 0.99}
"""What to ask of an ID photo, besides that nothing is covered."""


class Quality(NamedTuple):
    """A value for each face."""

    eye_distance: Array
    """Pixels between the centres of the eyes."""
    sharpness: Array
    """0 to 1: how steep the edges of the features are, for their contrast and the face's size."""
    brightness: Array
    """0 to 1: the level of the face's lightest parts. The whites of the eyes count, so that dark
    skin does not read as poor light."""
    inside: Array
    """0 to 1: the share of the face, from brows to chin, that lies in the picture."""
    eyes_covered: Array | None
    """An eye is towards the camera and cannot be seen. None without point scores."""
    mouth_covered: Array | None


def face_quality(
    image: Pixels, landmarks: ArrayLike, point_scores: ArrayLike | None = None
) -> Quality:
    """Measures of each face's size, focus, light and completeness.

    Args:
        image: uint8, grey or RGB.
        landmarks: (68, 2) or (N, 68, 2).
        point_scores: (68,) or (N, 68), from `point_scores=True`, to tell what is covered.
    """
    measures = measure_faces(image, landmarks)
    eye_distance, sharpness, brightness, inside = map(measures.take, range(4), (-1,) * 4)
    if point_scores is None:
        return Quality(eye_distance, sharpness, brightness, inside, None, None)
    covered: Array = fit_heads(landmarks, point_scores)[..., kernels.COVERED : kernels.POINTS] > 0
    left, right, mouth = map(covered.take, range(3), (-1,) * 3)
    return Quality(eye_distance, sharpness, brightness, inside, left | right, mouth)


def measure_faces(image: Pixels, landmarks: ArrayLike) -> Array:
    """The first four fields of `Quality`, as (..., 4)."""
    image, points = checked_image(image), as_68_points(landmarks)
    faces = points.reshape(-1, 68, 2)
    measures = np.empty((len(faces), 4))
    kernels.measure_faces(image, faces, measures)
    for face, is_inside in enumerate(measures[:, 3].tolist()):
        if not is_inside:
            measures[face, 3] = _share_inside(faces[face], image.shape[1], image.shape[0])
    return measures.reshape(*points.shape[:-2], 4)


def _share_inside(points: Array, width: int, height: int) -> float:
    outline = cv2.convexHull((points + 0.5).astype(np.float32))
    picture = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    area = cv2.contourArea(outline)
    return min(max(cv2.intersectConvexConvex(outline, picture)[0], 0) / area, 1) if area else 0.0

"""Head pose and 3-D points, estimated from the 2-D landmarks.

A three-layer perceptron regresses both. `facepin-trainer fit-head` trains it on random views of
ICT-FaceKit's 3-D head, which is copyright 2020 USC Institute for Creative Technologies, under the
MIT licence.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from facepin.derived import kernels
from facepin.derived.points import Landmarks, as_68_points, split_columns, unpack
from facepin.geometry import Array, Floats
from facepin.schemes import MIRRORED_ORDER

REGRESSOR_FILE = Path(__file__).with_name("head.safetensors")
Layers = tuple[Floats, Floats, Floats]


class Pose(NamedTuple):
    """The head's angles in degrees. All are 0 for a face that looks into the camera."""

    yaw: Annotated[Array, float, "Positive as the nose turns to the image's right."]
    pitch: Annotated[Array, float, "Positive as the nose turns up."]
    roll: Annotated[Array, float, "Positive as the face turns anticlockwise in the image."]


def head_pose(landmarks: Landmarks) -> Pose:
    """Yaw, pitch and roll, relative to the line from the camera to the face.

    The head is pitched, then yawed, then rolled, so turning the photo changes roll alone.

    Args:
        landmarks: (68, 2) or (N, 68, 2).
    """
    return Pose(*split_columns(fit_heads(landmarks)["pose"].astype(float)))


def landmarks_3d(landmarks: Landmarks) -> Floats:
    """The 68 points of the head that best explains the landmarks, (..., 68, 3).

    They are in millimetres, for a head of average size, from half-way between the outer eye
    corners. x runs to the image's right, y down and z away from the camera. The jaw's points are
    fixed on the head, whereas those of the landmarks follow its outline.

    Args:
        landmarks: (68, 2) or (N, 68, 2).
    """
    return fit_heads(as_68_points(landmarks, own_points=True))["points"]


def fit_heads(
    landmarks: Landmarks, point_scores: ArrayLike | None = None, layers: Layers | None = None
) -> Array:
    """Fit a 3-D head to each face, and return a `kernels.HEAD_FIT` record for each.

    Args:
        landmarks, point_scores: As for `unpack`. Unless they tell, no part counts as occluded.
        layers: A regressor from `with_mirrored`, to use instead of the bundled one.
    """
    points, visible = unpack(landmarks, point_scores)
    faces, (first, second, third) = points.reshape(-1, 68, 2), layers or _bundled_layers()
    visible = np.ones((len(faces), 3), np.float32) if visible is None else visible.reshape(-1, 3)
    heads = np.zeros((len(faces), kernels.OUTPUTS), np.float32)
    scratch = np.empty((3, max(first.shape)), np.float32)
    kernels.fit_heads(faces, visible, first, second, third, scratch, heads)
    return heads.view(kernels.HEAD_FIT).reshape(points.shape[:-2])


def with_mirrored(weights: Mapping[str, Array]) -> Layers:
    """Prepare a regressor's weights for `kernels.fit_heads`, which averages over a mirror image.

    Each layer is (inputs + 1, outputs), with the bias in the last row. The first and the third are
    stacked with a copy that mirrors the input and mirrors the output back. The third is halved, so
    that the sum of the two passes is their mean.
    """
    first, second, third = (weights[name].astype(np.float32) for name in ("1", "2", "3"))
    from_mirror = first[:-1].reshape(68, 2, -1)[MIRRORED_ORDER] * [[-1], [1]]
    axes, widths, shape = np.split(third, (kernels.WIDTHS, kernels.SHAPE), axis=1)
    shape = shape.reshape(-1, 68, 3)[:, MIRRORED_ORDER] * (-1, 1, 1)
    to_mirror = [axes * (1, -1, -1, -1, 1, 1), widths[:, [1, 0, 2]], shape.reshape(len(third), -1)]
    return (
        np.array([first, np.vstack([from_mirror.reshape(136, -1), first[-1]])], np.float32),
        second,
        np.array([third, np.hstack(to_mirror)], np.float32) / np.float32(2),
    )


@cache
def _bundled_layers() -> Layers:
    return with_mirrored(safetensors.numpy.load_file(REGRESSOR_FILE))

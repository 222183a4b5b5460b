"""What a model can add to a finished fit on request: point scores and pupils."""

import math
from typing import Any

import numpy as np
from numba import types

from facepin.engine.jit import F2, F3, IMAGE, compiled_on_first_use
from facepin.engine.kernels import PACKED, make_workspace, run_stage_at
from facepin.engine.packing import Packed
from facepin.geometry import Floats, Pixels
from facepin.schemes import IBUG68

_FIRST_EYE, _EYE_POINTS = IBUG68.left_eye.start, 6


@compiled_on_first_use((IMAGE, F2, PACKED, F3, F2, types.float32, types.int64, types.int64, F2, F3))
def read_heads(
    image: Pixels, transforms: Floats, packed: Any, landmarks: Floats, guesses: Floats,
    visibility_weight: float, point_head: int, pupil_head: int, scores: Floats, pupils: Floats,
) -> None:  # fmt: skip
    """Fills `scores` and `pupils` from the stages with those indices; -1 leaves one out.

    A point outside the picture scores 0.
    """
    model, points = Packed(*packed), landmarks.shape[1]
    work, shape = make_workspace(model), np.empty((points, 2), np.float32)
    for face in range(len(transforms)):
        transform, found = transforms[face], landmarks[face]
        if point_head >= 0:
            run_stage_at(image, transform, model, point_head, found, shape, work)
            for point in range(points):
                logit, x, y = work.outputs[point], found[point, 0], found[point, 1]
                if visibility_weight:
                    logit += visibility_weight * guesses[face, 2 * points + point]
                is_inside = -0.5 <= x < image.shape[1] - 0.5 and -0.5 <= y < image.shape[0] - 0.5
                scores[face, point] = is_inside / (1 + math.exp(-logit))
        if pupil_head >= 0:
            a, b = run_stage_at(image, transform, model, pupil_head, found, shape, work)
            for eye in range(2):
                dx, dy = work.outputs[2 * eye], work.outputs[2 * eye + 1]
                x, y, first = a * dx - b * dy, b * dx + a * dy, _FIRST_EYE + _EYE_POINTS * eye
                for point in range(first, first + _EYE_POINTS):
                    x, y = x + found[point, 0] / _EYE_POINTS, y + found[point, 1] / _EYE_POINTS
                pupils[face, eye, 0], pupils[face, eye, 1] = x, y

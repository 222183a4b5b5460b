"""The numba kernels of the head fit. Each compiles on first use."""

import math

import numpy as np
from numba import types

from facepin.engine.jit import F2, F3, compiled, compiled_on_first_use, subroutine
from facepin.geometry import Array, Floats

# Offsets into the head regressor's output vector. Directions are in the axes that `normalise` gives
# the face, with x to the right, y down and z away from the camera.
ACROSS, DOWN = 0, 3  # The head's left-to-right axis and its top-to-bottom axis, three values each.
WIDTHS = 6  # The logarithm of the frontal width of the left eye, the right eye and the mouth.
SHAPE = 9  # x, y and z of the 68 points, along the head's own axes, in millimetres.
OUTPUTS = SHAPE + 68 * 3

HEAD_FIT = np.dtype([("pose", "3f"), ("openings", "3f"), ("covered", "3f"), ("points", "(68,3)f")])
"""The record that `fit_heads` writes for each face. All its fields are float32.

- pose: yaw, pitch and roll, in degrees.
- openings: the aspect ratios of the left eye, the right eye and the mouth. NaN if not visible.
- covered: for the same three parts, 1 if the part faces the camera but is occluded, and else 0.
- points: the 68 points in the camera's axes, in millimetres.
"""
# The kernel writes that record over the regressor's outputs, which have the same size. These are
# the offsets of its first three fields, and the points stay at `SHAPE`.
_POSE, _OPENINGS, _COVERED = 0, 3, 6

# The three "parts" below are the left eye, the right eye and the mouth, in that order.
# For each part, the two (upper, lower) pairs of landmarks whose mean distance is its opening.
GAPS = np.array([[(37, 41), (38, 40)], [(43, 47), (44, 46)], [(61, 67), (63, 65)]])
# Each part's yaw relative to the head. The head is round, so the eyes face slightly outwards.
_PART_YAW = np.radians([-25.0, 25.0, 0.0])

_MIN_VISIBLE = 0.5  # A part that is less likely than this to be visible counts as hidden.
# A part is turned away if the cosine of the angle between its normal and the direction to the
# camera is below this. The mouth's limit is negative, because lips still show in profile.
_MIN_FACING = np.array([0.25, 0.25, -0.5])
_FACING_MARGIN = 0.25  # A hidden part counts as covered only if it passes that limit by this much.

DOUBLES = {dimensions: types.Array(types.float64, dimensions, "C") for dimensions in (2, 3)}


@compiled()
def normalise(points: Array, features: Floats) -> complex:
    """Centre, rotate and scale `points` (68, 2) to the regressor's input, `features` (136,).

    The result is upright and has a root mean square radius of 1. Roll is taken from the line from
    the eyes to the mouth, which, unlike the line between the eyes, is also visible in a profile.
    Returns the complex factor that rotates and scales the normalised points back.
    """
    eyes, mouth, centre = mean_point(points[36:48]), mean_point(points[48:60]), mean_point(points)
    spread = 0.0
    for index in range(68):
        spread += (
            (points[index, 0] - centre.real) ** 2 + (points[index, 1] - centre.imag) ** 2
        ) / 68
    factor = complex(math.sqrt(spread) if spread > 0 else 1.0, 0.0)
    if mouth != eyes:
        factor *= (mouth - eyes) * (-1j * (1 / abs(mouth - eyes)))
    inverse = factor.conjugate() * (1 / (factor.real**2 + factor.imag**2))
    for index in range(68):
        point = (complex(points[index, 0], points[index, 1]) - centre) * inverse
        features[2 * index], features[2 * index + 1] = point.real, point.imag
    return factor


@subroutine
def add_layer(inputs: Floats, weights: Floats, cutoff: float, outputs: Floats) -> None:
    """Add `relu(inputs) @ weights` to `outputs`.

    The last row of `weights` is the bias. Inputs up to `cutoff` are skipped, so a cutoff of 0 is
    the ReLU, and one of minus infinity is no activation.
    """
    for row in range(len(weights)):
        value = inputs[row] if row < len(weights) - 1 else np.float32(1)
        if value > cutoff:
            for column in range(weights.shape[1]):
                outputs[column] += value * weights[row, column]


@compiled_on_first_use(types.void(DOUBLES[3], F2, F3, F2, F3, F2, F2))
def fit_heads(
    faces: Array, visible: Floats, first: Floats, second: Floats, third: Floats, scratch: Floats,
    heads: Floats,
) -> None:  # fmt: skip
    """Run the head regressor on `faces` (N, 68, 2), and write a `HEAD_FIT` record for each.

    Args:
        faces: The landmarks, in pixels.
        visible: (N, 3), the probability that each eye and the mouth can be seen.
        first, second, third: The layers. `first` and `third` each hold a plain and a mirrored copy,
            whose results are averaged, so that a mirrored face gets exactly the mirrored result.
        scratch: Working memory, with a row for the input of each layer.
        heads: (N, OUTPUTS), filled with zeros. It receives the records.
    """
    for face in range(len(faces)):
        factor = normalise(faces[face], scratch[0])
        for side in range(2):
            for unit in range(scratch.shape[1]):
                scratch[1, unit] = scratch[2, unit] = 0
            add_layer(scratch[0], first[side], -np.inf, scratch[1])
            add_layer(scratch[1], second, 0.0, scratch[2])
            add_layer(scratch[2], third[side], 0.0, heads[face])
        _to_head_fit(faces[face], visible[face], factor, heads[face])


@subroutine
def _to_head_fit(points: Array, visible: Floats, factor: complex, head: Floats) -> None:
    """Convert one face's regressor outputs in `head` to a `HEAD_FIT` record, in place."""
    # Rotate the head's axes back into the image, and make them orthonormal. The prefix a stands for
    # the axis across the head, d for the one down it, and b for the one towards its back.
    size = abs(factor)
    across = complex(head[ACROSS], head[ACROSS + 1]) * factor * (1 / size)
    down = complex(head[DOWN], head[DOWN + 1]) * factor * (1 / size)
    dx, dy, dz = _unit(down.real, down.imag, float(head[DOWN + 2]))
    along = across.real * dx + across.imag * dy + head[ACROSS + 2] * dz
    ax, ay, az = _unit(
        across.real - along * dx, across.imag - along * dy, head[ACROSS + 2] - along * dz
    )
    bx, by, bz = ay * dz - az * dy, az * dx - ax * dz, ax * dy - ay * dx

    # Let yaw go beyond 90 degrees. Otherwise pitch and roll would jump by 180 just past a profile.
    front = math.copysign(1.0, bz)
    head[_POSE] = math.degrees(math.atan2(az, front * math.hypot(ax, ay)))
    head[_POSE + 1] = math.degrees(math.atan2(-front * dz, front * bz))
    head[_POSE + 2] = math.degrees(math.atan2(-front * ay, front * ax))

    for part in range(3):
        gap = 0.0
        for pair in range(2):
            upper, lower = GAPS[part, pair, 0], GAPS[part, pair, 1]
            gap += (points[lower, 0] - points[upper, 0]) * dx / 2
            gap += (points[lower, 1] - points[upper, 1]) * dy / 2
        # Undo the foreshortening by pitch. A negative gap, where lids or lips cross, counts as 0.
        gap = max(gap, 0.0) / max(dx * dx + dy * dy, 0.25)
        ratio = gap / (size * math.exp(head[WIDTHS + part]))
        facing = bz * math.cos(_PART_YAW[part]) - az * math.sin(_PART_YAW[part])
        is_hidden, limit = visible[part] < _MIN_VISIBLE, _MIN_FACING[part]
        head[_OPENINGS + part] = np.nan if is_hidden or facing < limit else ratio
        head[_COVERED + part] = is_hidden and facing > limit + _FACING_MARGIN

    # Rotate the 3-D points from the head's axes to the camera's.
    for at in range(SHAPE, OUTPUTS, 3):
        x, y, z = head[at], head[at + 1], head[at + 2]
        head[at] = x * ax + y * dx + z * bx
        head[at + 1] = x * ay + y * dy + z * by
        head[at + 2] = x * az + y * dz + z * bz


@subroutine
def _unit(x: float, y: float, z: float) -> tuple[float, float, float]:
    length = max(math.sqrt(x * x + y * y + z * z), 1e-9)
    return x / length, y / length, z / length


@subroutine
def mean_point(points: Array) -> complex:
    """The mean of `points` (N, 2), as x + iy."""
    total = 0j
    for index in range(len(points)):
        total += complex(points[index, 0], points[index, 1])
    return total * (1 / len(points))

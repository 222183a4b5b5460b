"""The loops behind the derived results. Each compiles when it is first needed."""

import math

import numpy as np
from numba import types

from facepin.engine.jit import F2, F3, IMAGE, compiled, compiled_on_first_use, inlined, subroutine
from facepin.engine.pixels import LUMA
from facepin.engine.simd import byte_at
from facepin.geometry import Array, Floats, Pixels

# The head regressor's outputs, with x right, y down and z away, in the frame of `normalise`.
ACROSS, DOWN = 0, 3  # the head's own two axes
WIDTHS = 6  # logarithms of the width that each eye and the mouth would have, seen from the front
SHAPE = 9  # the 68 points in the head's own frame, in millimetres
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

# For each eye and the mouth: the pairs of points that face each other across it, upper first.
GAPS = np.array([[(37, 41), (38, 40)], [(43, 47), (44, 46)], [(61, 67), (63, 65)]])
_OUTWARDS = np.radians([-25.0, 25.0, 0.0])  # how far each looks to the side, on the head's curve

# The points whose scores say whether each eye, and the middle of the lips, can be seen.
_PART_WEIGHTS = np.array(
    [
        np.isin(range(68), part) / len(part)
        for part in (range(36, 42), range(42, 48), (51, 57, 61, 62, 63, 65, 66, 67))
    ],
    np.float32,
)
_LEAST_SCORE = 0.5
# The cosine of the angle between a part's own direction and the camera's. Lips show in profile.
_LEAST_FACING, _CLEARLY = np.array([0.25, 0.25, -0.5]), 0.25

_FEATURES = np.array([18, 20, 23, 25, *range(36, 48), 31, 35, 48, 51, 54, 57, 62])
_SAMPLES, _STEPS_FROM_EYES_TO_MOUTH = 17, 64
_FLAT = 1.0  # grey levels; keeps the rounding of a nearly black picture from counting as edges
_DOUBLES = {dimensions: types.Array(types.float64, dimensions, "C") for dimensions in (2, 3)}


@compiled()
def normalise(points: Array, features: Floats) -> complex:
    """Write the 68 points centred, upright and of unit size; return the turn that undoes this.

    Upright is judged from the eyes down to the mouth, which a profile shows as well as any view.
    """
    eyes, mouth, centre = _mean(points[36:48]), _mean(points[48:60]), _mean(points)
    spread = 0.0
    for index in range(68):
        spread += (
            (points[index, 0] - centre.real) ** 2 + (points[index, 1] - centre.imag) ** 2
        ) / 68
    turn = complex(math.sqrt(spread) if spread > 0 else 1.0, 0.0)
    if mouth != eyes:
        turn *= (mouth - eyes) * (-1j * (1 / abs(mouth - eyes)))
    undo = turn.conjugate() * (1 / (turn.real**2 + turn.imag**2))
    for index in range(68):
        point = (complex(points[index, 0], points[index, 1]) - centre) * undo
        features[2 * index], features[2 * index + 1] = point.real, point.imag
    return turn


@subroutine
def _add_layer(inputs: Floats, weights: Floats, least: float, outputs: Floats) -> None:
    """Add `max(inputs, least) @ weights` to `outputs`. The last row of `weights` is the bias."""
    for row in range(len(weights)):
        value = inputs[row] if row < len(weights) - 1 else np.float32(1)
        if value > least:
            for column in range(weights.shape[1]):
                outputs[column] += value * weights[row, column]


@compiled_on_first_use(types.void(_DOUBLES[3], F2, F3, F2, F3, F2, F2))
def fit_heads(
    faces: Array, scores: Floats, first: Floats, second: Floats, third: Floats, scratch: Floats,
    heads: Floats,
) -> None:  # fmt: skip
    """Fill `heads`, which is zero, with the angles, ratios and 3-D points of `faces` (N, 68, 2).

    `scores` are their points', or have no columns.
    `first` and `third` hold the regressor's outer layers twice, as they are and mirrored. Both
    answers are averaged, so that a mirrored face gets exactly the mirrored result. `scratch` has
    a row for the input of each layer.
    """
    for face in range(len(faces)):
        turn = normalise(faces[face], scratch[0])
        for side in range(2):
            for unit in range(scratch.shape[1]):
                scratch[1, unit] = scratch[2, unit] = 0
            _add_layer(scratch[0], first[side], -np.inf, scratch[1])
            _add_layer(scratch[1], second, 0.0, scratch[2])
            _add_layer(scratch[2], third[side], 0.0, heads[face])
        _interpret(faces[face], scores[face], turn, heads[face])


@subroutine
def _interpret(points: Array, scores: Floats, turn: complex, head: Floats) -> None:
    """Replace the regressor's outputs by the columns of `fit_heads`."""
    # The head's axes in the image's frame: turned back, then made orthonormal.
    size = abs(turn)
    across = complex(head[ACROSS], head[ACROSS + 1]) * turn * (1 / size)
    down = complex(head[DOWN], head[DOWN + 1]) * turn * (1 / size)
    dx, dy, dz = _unit(down.real, down.imag, float(head[DOWN + 2]))
    along = across.real * dx + across.imag * dy + head[ACROSS + 2] * dz
    ax, ay, az = _unit(
        across.real - along * dx, across.imag - along * dy, head[ACROSS + 2] - along * dz
    )
    bx, by, bz = ay * dz - az * dy, az * dx - ax * dz, ax * dy - ay * dx  # to the back of the head

    # Past a profile, yaw goes on growing rather than pitch and roll jumping by 180 degrees.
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
        # A nod shortens the gap. Lids or lips that cross are closed.
        gap = max(gap, 0.0) / max(dx * dx + dy * dy, 0.25)
        ratio = gap / (size * math.exp(head[WIDTHS + part]))
        facing = bz * math.cos(_OUTWARDS[part]) - az * math.sin(_OUTWARDS[part])
        score = 0.0 if len(scores) else 1.0
        for index in range(len(scores)):
            score += _PART_WEIGHTS[part, index] * scores[index]
        is_hidden, least = score < _LEAST_SCORE, _LEAST_FACING[part]
        head[_OPENINGS + part] = np.nan if is_hidden or facing < least else ratio
        head[_COVERED + part] = is_hidden and facing > least + _CLEARLY

    for at in range(SHAPE, OUTPUTS, 3):
        x, y, z = head[at], head[at + 1], head[at + 2]
        head[at] = x * ax + y * dx + z * bx
        head[at + 1] = x * ay + y * dy + z * by
        head[at + 2] = x * az + y * dz + z * bz


@subroutine
def _unit(x: float, y: float, z: float) -> tuple[float, float, float]:
    length = max(math.sqrt(x * x + y * y + z * z), 1e-9)
    return x / length, y / length, z / length


@compiled_on_first_use(types.void(IMAGE, _DOUBLES[3], _DOUBLES[2]))
def measure_faces(image: Pixels, faces: Array, measures: Array) -> None:
    """For each face: eye distance, sharpness, brightness, and 1 if no point is past an edge."""
    for face in range(len(faces)):
        points = faces[face]
        left, right, mouth = _mean(points[36:42]), _mean(points[42:48]), _mean(points[48:60])
        step = abs(mouth - (left + right) * 0.5) / _STEPS_FROM_EYES_TO_MOUTH
        across = _sharpness(image, points, step, 0.0)
        measures[face, 0] = abs(right - left)
        measures[face, 1] = min(across, _sharpness(image, points, 0.0, step))
        measures[face, 2] = _brightness(image, points) / 255
        measures[face, 3] = 1
        for index in range(68):
            if _grey(image, points[index, 0], points[index, 1]) < 0:
                measures[face, 3] = 0


@subroutine
def _sharpness(image: Pixels, points: Array, dx: float, dy: float) -> float:
    """Along short lines through the features: how much of each line's range lies within two steps.

    That is all of it at a hard edge. Contrast cancels, and grain adds little to a steepest rise.
    """
    rises = ranges = 0.0
    for index in _FEATURES:
        lowest, highest, steepest, last, before = 255.0, 0.0, 0.0, 0.0, 0.0
        for at in range(_SAMPLES):
            offset = at - _SAMPLES // 2
            level = _grey(image, points[index, 0] + offset * dx, points[index, 1] + offset * dy)
            lowest, highest = min(lowest, level), max(highest, level)
            if at >= 2:
                steepest = max(steepest, abs(level - before))
            before, last = last, level
        if lowest >= 0:
            rises += steepest
            ranges += highest - lowest + _FLAT
    even_slope = 2 / (_SAMPLES - 1)
    return max((rises / max(ranges, _FLAT) - even_slope) / (1 - even_slope), 0.0)


@subroutine
def _brightness(image: Pixels, points: Array) -> float:
    """The third lightest of the inner points and of lines across the eyes; a glint is lighter."""
    first = second = third = 0.0
    for at in range(17, 68 + 2 * _SAMPLES):
        if at < 68:
            x, y = points[at, 0], points[at, 1]
        else:
            eye, share = 36 + 6 * (at % 2), ((at - 68) // 2 + 1) / (_SAMPLES + 1)
            start, end = _mean(points[eye : eye + 1]), _mean(points[eye + 3 : eye + 4])
            bulge = (_mean(points[eye : eye + 6]) - (start + end) * 0.5) * 6 * share * (1 - share)
            place = start + (end - start) * share + bulge
            x, y = place.real, place.imag
        level = _grey(image, x, y)
        third = max(third, min(level, second))
        second = max(second, min(level, first))
        first = max(first, level)
    return third


@subroutine
def _mean(points: Array) -> complex:
    total = 0j
    for index in range(len(points)):
        total += complex(points[index, 0], points[index, 1])
    return total * (1 / len(points))


@inlined
def _grey(image: Pixels, x: float, y: float) -> float:
    """The level between pixels, or -1 outside the picture."""
    height, width, _ = image.shape
    if not (0 <= x < width - 1 and 0 <= y < height - 1):
        return -1.0
    column, row = int(x), int(y)
    x, y, down, right = x - column, y - row, image.strides[0], image.strides[1]
    at = row * down + column * right
    upper = _luma(image, at) * (1 - x) + _luma(image, at + right) * x
    lower = _luma(image, at + down) * (1 - x) + _luma(image, at + down + right) * x
    return upper * (1 - y) + lower * y


@inlined
def _luma(image: Pixels, address: int) -> int:
    """The grey level of the pixel at byte offset `address`, rounded as the engine rounds it."""
    red, step = int(byte_at(image, address)), image.strides[2]
    if image.shape[2] < 3:
        return red
    green, blue = int(byte_at(image, address + step)), int(byte_at(image, address + 2 * step))
    return (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue + LUMA[3]) >> 16

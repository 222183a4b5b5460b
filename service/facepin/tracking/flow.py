"""The smoother's numba kernels: optical flow, and the Kalman filter's two steps.

Importing this module compiles them, so it is imported only when tracking begins.

The flow runs on a patch, which is a small grey copy of the part of the frame around a face. Each
pixel of a patch covers `step` x `step` pixels of the frame. `before` and `now` are the same patch
in the last frame and in this one. Points in a patch are complex numbers, x + iy, and the face's
motion is the similarity z -> factor * z + shift.
"""

import math
from typing import Any

import numpy as np
from numba import types

from facepin.engine.jit import F1, F2, IMAGE, compiled, inlined, subroutine
from facepin.geometry import Floats, Pixels

# These five lengths are fractions of the face's size.
_MODEL_NOISE = 0.006  # The standard deviation of a landmark that the model measures.
_PROCESS_NOISE = 0.0004  # Added in every frame, so that the flow's errors cannot accumulate.
_JUMP = 0.08  # A measurement this far from its prediction gets a Kalman gain of at least a half.
_MAX_SPEED = 0.2  # The largest shift from one frame to the next that is searched for.
_INNER_RADIUS = 0.4  # The flow uses pixels this near the face's centre, to avoid the background.

_LIGHT_JUMP = 1.15  # Brightness is corrected if it changes by more than this ratio between frames.
_ALIASING = 0.08  # The apparent motion that subsampling alone can cause, in pixels of the patch.
_TRUSTED_CORRELATION = 0.9  # Below this, the estimated motion is compared with no motion at all.
START_VARIANCE = _MODEL_NOISE**2
# The sides of the grids of sample pixels for the coarse search, the refinement and the noise
# estimate, and the most iterations of the refinement.
_COARSE_GRID, _FINE_GRID, _NOISE_GRID, _ITERATIONS = 12, 24, 5, 8
_INT, _f32, _index = types.int64, np.float32, np.uint64


@compiled((IMAGE, _INT, _INT, _INT, F2, F2))
def cut_patch(frame: Pixels, left: int, top: int, step: int, patch: Floats, spare: Floats) -> None:
    """Fill the square `patch` from the frame's grey or green channel, starting at (left, top).

    Each pixel averages up to four of the frame's, and a 3 x 3 binomial filter then blurs the patch.
    `spare` is working memory of the same shape.
    """
    height, width, side, taps = frame.shape[0], frame.shape[1], len(patch), min(step, 2)
    channel = _index(frame.shape[2] > 1)
    for y in range(side):
        for x in range(side):
            total = 0
            for down in range(taps):
                row = _index(min(max(top + y * step + down * (step // 2), 0), height - 1))
                for across in range(taps):
                    column = min(max(left + x * step + across * (step // 2), 0), width - 1)
                    total += frame[row, _index(column), channel]
            patch[y, x] = total
    weight = _f32(1 / (16 * taps * taps))
    for y in range(side):
        above, below = max(y - 1, 0), min(y + 1, side - 1)
        for x in range(side):
            spare[y, x] = (patch[above, x] + patch[y, x] + patch[y, x] + patch[below, x]) * weight
    for y in range(side):
        for x in range(side - 2):
            patch[y, x + 1] = spare[y, x] + spare[y, x + 1] + spare[y, x + 1] + spare[y, x + 2]
        patch[y, 0], patch[y, side - 1] = patch[y, 1], patch[y, side - 2]


@inlined
def _clamp(patch: Floats, value: float, margin: int) -> float:
    """Clamp a coordinate to at least `margin` from the patch's edges. NaN becomes `margin`."""
    value = value if value > margin else margin
    return value if value < len(patch) - 1 - margin else len(patch) - 1 - margin


@inlined
def _read(patch: Floats, point: complex) -> Any:
    """The patch's value at `point`, by bilinear interpolation."""
    x, y = _clamp(patch, point.real, 1), _clamp(patch, point.imag, 1)
    left, top, one = _index(x), _index(y), _index(1)
    x, y = x - int(x), y - int(y)
    upper = patch[top, left] + x * (patch[top, left + one] - patch[top, left])
    lower = patch[top + one, left] + x * (patch[top + one, left + one] - patch[top + one, left])
    return upper + y * (lower - upper)


@inlined
def _pixel(patch: Floats, point: complex, margin: int) -> tuple[int, int]:
    """The column and row nearest to `point`, at least `margin` from the patch's edges."""
    x, y = _clamp(patch, point.real + 0.5, margin), _clamp(patch, point.imag + 0.5, margin)
    return int(x), int(y)


@inlined
def _on_grid(patch: Floats, middle: complex, size: float, count: int, at: int) -> tuple[int, int]:
    """The pixel with index `at` in a `count` x `count` grid over the inner part of the face."""
    share = complex(at % count, at // count) * (2 / (count - 1)) - (1 + 1j)
    return _pixel(patch, middle + share * (_INNER_RADIUS * size), 2)


@inlined
def _gradient(patch: Floats, x: int, y: int) -> complex:
    return complex(patch[y, x + 1] - patch[y, x - 1], patch[y + 1, x] - patch[y - 1, x]) * 0.5


@subroutine
def _match_brightness(before: Floats, now: Floats, middle: complex, size: float) -> None:
    """If the brightness has jumped, scale `before` to match, or the flow would see motion."""
    old = new = 1.0
    for at in range(_COARSE_GRID**2):
        x, y = _on_grid(before, middle, size, _COARSE_GRID, at)
        old, new = old + before[y, x], new + now[y, x]
    if not 1 / _LIGHT_JUMP < new / old < _LIGHT_JUMP:
        for y in range(len(before)):
            for x in range(len(before)):
                before[y, x] *= new / old


@subroutine
def _coarse_shift(before: Floats, now: Floats, middle: complex, size: float, costs: Floats) -> Any:
    """Block matching: the shift, in steps of two pixels, with the least absolute difference."""
    reach, last = min(int(_MAX_SPEED * size / 2), (len(costs) - 1) // 2), len(now) - 1
    count = 2 * reach + 1
    # Start each cost at the shift's length, so that the smallest shift wins a tie.
    for down in range(count):
        for across in range(count):
            costs[down, across] = abs(down - reach) + abs(across - reach)
    for at in range(_COARSE_GRID**2):
        x, y = _on_grid(before, middle, size, _COARSE_GRID, at)
        value, first = before[y, x], min(max(x - 2 * reach, 0), last - 4 * reach)
        for down in range(count):
            row = _index(min(max(y + 2 * (down - reach), 0), last))
            for across in range(count):
                costs[down, across] += abs(now[row, _index(first + 2 * across)] - value)
    least, shift = math.inf, 0j
    for down in range(count):
        for across in range(count):
            if costs[down, across] < least:
                least, shift = costs[down, across], 2 * complex(across - reach, down - reach)
    return shift


@subroutine
def _lucas_kanade(
    before: Floats, now: Floats, middle: complex, size: float, shift: Any, sums: Any
) -> Any:
    """Refine `shift` by Lucas-Kanade iterations, to z -> middle + factor * (z - middle) + shift.

    Pixels that do not follow this motion, as in a blink, get little weight. `sums` (4, 5) is
    working memory for the normal equations. Returns the factor and the shift, or no motion if the
    result is implausible.
    """
    factor = 1 + 0j
    for _ in range(_ITERATIONS):
        for row in range(4):
            for column in range(5):
                sums[row, column] = row == column  # Damping keeps a featureless patch from moving.
        for at in range(_FINE_GRID**2):
            x, y = _on_grid(before, middle, size, _FINE_GRID, at)
            offset, slope = complex(x, y) - middle, _gradient(before, x, y)
            change = _read(now, middle + factor * offset + shift) - before[y, x]
            weight = 1 / (1 + change**2 / (0.25 * (slope.real**2 + slope.imag**2) + 9))
            radial = slope * offset.conjugate()
            terms = slope.real, slope.imag, radial.real, radial.imag, -change
            for row in range(4):
                for column in range(row, 5):
                    sums[row, column] += weight * terms[row] * terms[column]
        for row in range(4):
            for column in range(row):
                sums[row, column] = sums[column, row]
        for pivot in range(4):  # Gauss-Jordan elimination
            for row in range(4):
                multiple = sums[row, pivot] / sums[pivot, pivot] if row != pivot else 0
                for column in range(5):
                    sums[row, column] -= multiple * sums[pivot, column]
        shift_step = complex(sums[0, 4] / sums[0, 0], sums[1, 4] / sums[1, 1])
        factor_step = complex(sums[2, 4] / sums[2, 2], sums[3, 4] / sums[3, 3])
        shift, factor = shift + factor * shift_step, factor * (1 + factor_step)
        if abs(shift_step) + abs(factor_step) * size / 2 < 0.03:
            break
    is_plausible = abs(factor - 1) < 0.5 and abs(shift) < size
    return (factor, shift) if is_plausible else (1 + 0j, 0j)


@subroutine
def _residual_near(before: Floats, now: Floats, x: int, y: int, factor: Any, shift: Any) -> Any:
    """The mean squared residual after the motion, and mean squared gradient, in 3 x 3 pixels."""
    change = slope = 0.0
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            change += (_read(now, factor * complex(column, row) + shift) - before[row, column]) ** 2
            gradient = _gradient(before, column, row)
            slope += gradient.real**2 + gradient.imag**2
    return change / 9, slope / 9


@subroutine
def _correlation(
    before: Floats, now: Floats, middle: Any, size: float, factor: Any, shift: Any
) -> Any:
    """The correlation of the two patches' Laplacians, in the face's best-matching quadrant.

    A blink, speech or a passing hand leaves at least one quadrant unchanged. A different person
    changes all four.
    """
    best, half = -1.0, _FINE_GRID // 2
    for quarter in range(4):
        product = first = second = 0.0
        start = quarter // 2 * half * _FINE_GRID + quarter % 2 * half
        for at in range(half**2):
            cell = start + at // half * _FINE_GRID + at % half
            x, y = _on_grid(before, middle, size, _FINE_GRID, cell)
            point = factor * complex(x, y) + shift
            old, new = 4.0 * before[y, x], 4 * _read(now, point)
            for across, down in ((1, 0), (-1, 0), (0, 1), (0, -1)):  # The Laplacian
                old -= before[y + down, x + across]
                new -= _read(now, point + factor * complex(across, down))
            product, first, second = product + old * new, first + old**2, second + new**2
        best = max(best, product / math.sqrt(first * second + 1e-9))
    return best


@compiled((F2, F2, types.complex128, _INT, F1, F2, F1, F2, types.float64[:, ::1]))
def predict(
    before: Floats,
    now: Floats,
    corner: complex,
    step: int,
    box: Floats,
    points: Floats,
    variance: Floats,
    spare: Floats,
    sums: Any,
) -> float:
    """The Kalman filter's prediction: move `points` by the motion of the whole face in `box`.

    Each point's `variance` grows by the local motion that the whole face's does not explain, which
    is estimated as the residual around the point over the gradient there. `corner` is the position
    of the patches' first pixel in the frame. Returns the `_correlation` of the two patches.
    """
    middle = (complex(box[0] + box[2], box[1] + box[3]) / 2 - corner) / step
    size = max(box[2] - box[0], box[3] - box[1], 1) / step
    _match_brightness(before, now, middle, size)
    shift = _coarse_shift(before, now, middle, min(size, len(now)), spare)
    factor, shift = _lucas_kanade(before, now, middle, size, shift, sums)
    shift += middle - factor * middle
    correlation = _correlation(before, now, middle, size, factor, shift)
    if correlation < _TRUSTED_CORRELATION:
        # The flow may have followed a hand that passes over a still face, so try no motion too.
        at_rest = _correlation(before, now, middle, size, 1 + 0j, 0j)
        if at_rest > correlation:
            correlation, factor, shift = at_rest, 1 + 0j, 0j

    # Estimate the camera's noise from the lower quartile of the residuals. Much of any face is
    # smooth skin, where noise is the only change.
    changes = spare[0]
    for at in range(_NOISE_GRID**2):
        x, y = _on_grid(before, middle, size, _NOISE_GRID, at)
        changes[at] = _residual_near(before, now, x, y, factor, shift)[0]
    noise = math.inf
    for at in range(_NOISE_GRID**2):
        rank = 0
        for other in range(_NOISE_GRID**2):
            rank += changes[other] <= changes[at]
        if rank > _NOISE_GRID**2 // 4:
            noise = min(noise, 5 * changes[at])

    for at in range(len(points)):
        point = (complex(points[at, 0], points[at, 1]) - corner) / step
        x, y = _pixel(before, point, 2)
        change, slope = _residual_near(before, now, x, y, factor, shift)
        movement = (change - noise) / (slope + noise + 1) - _ALIASING**2
        variance[at] += max(movement, 0) / size**2 + _PROCESS_NOISE**2
        point = (factor * point + shift) * step + corner
        points[at, 0], points[at, 1] = point.real, point.imag
    return float(correlation)


@compiled((F2, types.boolean, F2, F1, F1))
def correct(measured: Floats, smooth: bool, points: Floats, variance: Floats, box: Floats) -> None:
    """The Kalman filter's update: blend the predicted `points` with the model's `measured` ones.

    Both arrays receive the result, and `box` receives its bounding box. Unless `smooth`, the
    measured points are taken as they are.
    """
    size = max(box[2] - box[0], box[3] - box[1], 1)
    box[0] = box[1] = math.inf
    box[2] = box[3] = -math.inf
    for at in range(len(points)):
        if smooth:
            x, y = measured[at, 0] - points[at, 0], measured[at, 1] - points[at, 1]
            # A large difference is real motion that the flow missed, so it raises the variance.
            prior = variance[at] + ((x * x + y * y) / (_JUMP * size) ** 2) ** 3 * _MODEL_NOISE**2
            gain = prior / (prior + _MODEL_NOISE**2)
            variance[at] = gain * _MODEL_NOISE**2
            measured[at, 0], measured[at, 1] = points[at, 0] + gain * x, points[at, 1] + gain * y
        for axis in range(2):
            points[at, axis] = value = measured[at, axis]
            box[axis], box[axis + 2] = min(box[axis], value), max(box[axis + 2], value)

"""The numba kernels of the quality measures. They compile on first use."""

import numpy as np
from numba import types

from facepin.derived.kernels import DOUBLES, mean_point
from facepin.engine.jit import IMAGE, compiled_on_first_use, inlined, subroutine
from facepin.engine.sampling import LUMA
from facepin.engine.simd import byte_at
from facepin.geometry import Array, Pixels

# Sharpness is sampled along short lines through these landmarks: brows, eyes, nostrils and lips.
_EDGE_POINTS = np.array([18, 20, 23, 25, *range(36, 48), 31, 35, 48, 51, 54, 57, 62])
# Each line has 17 samples, which are 1/64 of the distance from the eyes to the mouth apart.
_SAMPLES, _STEPS_FROM_EYES_TO_MOUTH = 17, 64
# Grey levels added to each line's range, so that rounding in a nearly black image is not an edge.
_RANGE_FLOOR = 1.0


@compiled_on_first_use(types.void(IMAGE, DOUBLES[3], DOUBLES[2]))
def measure_faces(image: Pixels, faces: Array, measures: Array) -> None:
    """Fill `measures` (N, 4) for `faces` (N, 68, 2).

    The columns are eye distance, sharpness, brightness, and 1 if all points are in the image or
    else 0. Sharpness is the lower of the horizontal and the vertical one, to catch motion blur.
    """
    for face in range(len(faces)):
        points = faces[face]
        left, right, mouth = (
            mean_point(points[36:42]),
            mean_point(points[42:48]),
            mean_point(points[48:60]),
        )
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
    """Edge steepness from 0 to 1, along lines through `_EDGE_POINTS` with the step (dx, dy).

    It is the largest change over two samples, divided by the line's whole range of grey levels, and
    rescaled so that a linear ramp gives 0 and a hard edge 1. The division cancels contrast, and
    noise adds little to the largest change. Lines that leave the image are skipped.
    """
    rises = ranges = 0.0
    for index in _EDGE_POINTS:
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
            ranges += highest - lowest + _RANGE_FLOOR
    ramp = 2 / (_SAMPLES - 1)
    return max((rises / max(ranges, _RANGE_FLOOR) - ramp) / (1 - ramp), 0.0)


@subroutine
def _brightness(image: Pixels, points: Array) -> float:
    """The third highest grey level among the inner landmarks and samples across both eyes.

    The eyes are sampled along a curve from corner to corner, to include their whites. The two
    highest levels are ignored, because they may be specular highlights.
    """
    first = second = third = 0.0
    for at in range(17, 68 + 2 * _SAMPLES):
        if at < 68:
            x, y = points[at, 0], points[at, 1]
        else:
            eye, share = 36 + 6 * (at % 2), ((at - 68) // 2 + 1) / (_SAMPLES + 1)
            start, end = mean_point(points[eye : eye + 1]), mean_point(points[eye + 3 : eye + 4])
            bulge = (
                (mean_point(points[eye : eye + 6]) - (start + end) * 0.5) * 6 * share * (1 - share)
            )
            place = start + (end - start) * share + bulge
            x, y = place.real, place.imag
        level = _grey(image, x, y)
        third = max(third, min(level, second))
        second = max(second, min(level, first))
        first = max(first, level)
    return third


@inlined
def _grey(image: Pixels, x: float, y: float) -> float:
    """The grey level at (x, y) by bilinear interpolation, or -1 outside the image."""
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

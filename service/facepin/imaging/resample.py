"""Extracts a rotated and scaled rectangle from an image, reading only the pixels around it."""

import math

import cv2
import numpy as np

from facepin.geometry import Array

# How far the blur and the interpolation read beyond the rectangle, in output pixels.
_FILTER_REACH = 4


def resample(
    image: Array,
    matrix: Array,
    size: int | tuple[int, int],
    border: int = cv2.BORDER_CONSTANT,
    interpolation: int = cv2.INTER_CUBIC,
) -> Array:
    """Like `cv2.warpAffine`, but filtered so that shrinking does not alias.

    Args:
        image: Height x width, with or without channels.
        matrix: A similarity (2 x 3) from the image's pixels to the result's.
        size: The side of the result, or its width and height.
        border: An OpenCV border mode, such as `cv2.BORDER_REPLICATE`.
        interpolation: An OpenCV interpolation flag, such as `cv2.INTER_LINEAR`.
    """
    size = size if isinstance(size, tuple) else (size, size)
    left, top, right, bottom = source_window(matrix, size, image.shape[1], image.shape[0])
    window = image[top:bottom, left:right]
    (a, b, x), (c, d, y) = matrix.tolist()
    x, y = x + a * left + b * top, y + c * left + d * top

    # Halve the window until its scale is close to the result's. A 2 x 2 mean is several times as
    # fast as `cv2.pyrDown`, and a small blur in the last steps removes the aliasing that it leaves.
    step = 1 / math.hypot(a, b)  # The number of window pixels per output pixel.
    while step > 1 and min(window.shape[:2]) > 1:
        if step < 4:
            # Widen the blur's standard deviation from half a window pixel to half an output pixel.
            # `side` is the weight that this needs for each outer tap of a 3-tap Gaussian kernel.
            side = min((step**2 - 1) / 8, 0.25)
            window = cv2.GaussianBlur(window, (3, 3), (2 * math.log(1 / side - 2)) ** -0.5)
        if step < 2.5:
            break
        height, width = window.shape[0] // 2, window.shape[1] // 2
        window = cv2.resize(
            window[: 2 * height, : 2 * width], (width, height), None, 0, 0, cv2.INTER_AREA
        )
        x, y = x + (a + b) / 2, y + (c + d) / 2
        a, b, c, d, step = 2 * a, 2 * b, 2 * c, 2 * d, step / 2
    return cv2.warpAffine(
        window, np.array([[a, b, x], [c, d, y]]), size, None, interpolation, border
    )


def source_window(
    matrix: Array, size: tuple[int, int], width: int, height: int
) -> tuple[int, int, int, int]:
    """Return the region, as x1, y1, x2, y2, that `resample` reads from an image of this size."""
    to_x, to_y = cv2.invertAffineTransform(matrix).tolist()
    margin = _FILTER_REACH * max(math.hypot(to_x[0], to_x[1]), 1)
    left, right = _span(to_x, size, margin, width)
    top, bottom = _span(to_y, size, margin, height)
    return left, top, right, bottom


def _span(row: list[float], size: tuple[int, int], margin: float, side: int) -> tuple[int, int]:
    """Return the range, at least a pixel long, that the result covers on one axis of the image.

    `row` is that axis's row of the matrix from the result's pixels to the image's.
    """
    across, down = row[0] * size[0], row[1] * size[1]
    low = row[2] + min(across, 0) + min(down, 0) - margin
    high = row[2] + max(across, 0) + max(down, 0) + margin + 1
    return int(min(max(low, 0), side - 1)), int(min(max(high, 1), side))

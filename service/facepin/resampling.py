"""Cutting a turned and scaled square out of a photo, at a cost that follows the square's size."""

import math

import cv2
import numpy as np

from facepin.arrays import Array

_FILTER_REACH = 4  # output pixels


def resample(image: Array, matrix: Array, size: int, border: int = cv2.BORDER_CONSTANT) -> Array:
    """`cv2.warpAffine` for a similarity `matrix` (2 x 3, photo to square), without aliasing."""
    step = 1 / math.hypot(*matrix[0, :2])  # photo pixels per output pixel
    corners = np.array([(0, 0, 1), (size, 0, 1), (0, size, 1), (size, size, 1)])
    corners = corners @ cv2.invertAffineTransform(matrix).T
    margin = _FILTER_REACH * max(step, 1)
    sides = np.array(image.shape[1::-1])
    left, top = (corners.min(axis=0) - margin).clip(0, sides - 1).astype(int)
    right, bottom = (corners.max(axis=0) + margin + 1).clip(1, sides).astype(int)
    window = image[top:bottom, left:right]
    matrix = np.column_stack([matrix[:, :2], matrix @ (left, top, 1)])

    while step >= 2:
        window = cv2.pyrDown(window)
        matrix[:, :2] *= 2
        step /= 2
    if step > 1:
        # Widen each pixel's blur from half a photo pixel to half an output pixel.
        window = cv2.GaussianBlur(window, (5, 5), math.sqrt(step**2 - 1) / 2)
    return cv2.warpAffine(window, matrix, (size, size), flags=cv2.INTER_CUBIC, borderMode=border)

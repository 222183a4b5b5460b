"""Compiled reading of grey values, never outside the image or the face's window."""

from typing import Any

import numpy as np

from facepin.engine.jit import inlined, subroutine
from facepin.engine.packing import CACHE_LINE, DLIB
from facepin.engine.simd import (
    LANES,
    byte_at,
    clamp_lanes,
    load,
    prefetch,
    splat,
    store,
    store_addresses,
)
from facepin.engine.transforms import BOTTOM, LEFT, RIGHT, TOP, XX, XY, X, Y
from facepin.geometry import Array, Floats, Pixels

LUMA = 19596, 38470, 7470, 32768
"""OpenCV's weights of red, green and blue in a grey level, then a half for rounding, over 65536."""
_SMALL_FACE = 128  # pixels from the centre to the edge
_f32, _index = np.float32, np.uint64  # unsigned indices skip numba's test for negative ones


@inlined
def clamp(value: Any, low: Any, high: Any) -> Any:
    """Also takes NaN to `low`, so that no shape can lead to a read outside the image."""
    value = value if value > low else low
    return value if value < high else high


@inlined
def window_of(image: Pixels, transform: Floats) -> Any:
    last_x, last_y, zero = _f32(image.shape[1] - 1), _f32(image.shape[0] - 1), _f32(0)
    left, right = clamp(transform[LEFT], zero, last_x), clamp(transform[RIGHT], zero, last_x)
    top, bottom = clamp(transform[TOP], zero, last_y), clamp(transform[BOTTOM], zero, last_y)
    return splat(left), splat(top), splat(right), splat(bottom)


@inlined
def prefetch_face(image: Pixels, transform: Floats) -> None:
    """Nearly every cache line of a small face is about to be read: ask for all of them at once."""
    half = (abs(transform[XX]) + abs(transform[XY])) * _f32(0.6)
    if not (0 < image.strides[1] <= 4 and half < _SMALL_FACE):
        return
    last_x, last_y, zero = _f32(image.shape[1] - 1), _f32(image.shape[0] - 1), _f32(0)
    left, right = (
        int(clamp(transform[X] - half, zero, last_x)),
        int(clamp(transform[X] + half, zero, last_x)),
    )
    top, bottom = (
        int(clamp(transform[Y] - half, zero, last_y)),
        int(clamp(transform[Y] + half, zero, last_y)),
    )
    for row in range(top, bottom):
        first = row * image.strides[0] + left * image.strides[1]
        for along in range(0, (right - left) * image.strides[1] + CACHE_LINE // 2, CACHE_LINE):
            prefetch(image, first + along)


@inlined
def note_addresses(
    image: Pixels, window: Any, xs: Any, ys: Any, addresses: Array, first: int
) -> None:
    """Notes the addresses of 16 pixels, rounded down and moved into the window."""
    left, top, right, bottom = window
    xs, ys = clamp_lanes(xs, left, right), clamp_lanes(ys, top, bottom)
    store_addresses(addresses, first, image, xs, ys)


@subroutine
def read_grey(image: Pixels, addresses: Array, count: int, convention: Any, values: Pixels) -> None:
    """`count` fills whole vectors; `values` has room for three times as many."""
    if image.shape[2] == 1:
        for spot in range(_index(count)):
            values[spot] = byte_at(image, addresses[spot])
        return
    channel, plane = image.strides[2], _index(count)
    for spot in range(plane):
        address = addresses[spot]
        values[spot] = byte_at(image, address)
        values[spot + plane] = byte_at(image, address + channel)
        values[spot + plane + plane] = byte_at(image, address + 2 * channel)
    # In 65536ths, exact as floats: dlib's mean, rounded down, or OpenCV's luma.
    weights = (21846, 21846, 21846, 0) if convention == DLIB else LUMA
    for first in range(0, count, LANES):
        grey = splat(weights[3])
        for colour in range(3):
            grey += load(values, first + colour * count) * splat(weights[colour])
        store(values, first, grey * splat(1 / 65536))

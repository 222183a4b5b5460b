"""Compiled int8 convolutions. On small maps, they take half of onnxruntime's time.

Maps are uint8 (rows, columns, channels), each with the border that the layer after it reads.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from facepin.engine.dot_products import (
    MOST_VECTORS,
    PIXELS,
    QUAD,
    VECTORS,
    tile_of_one,
    tile_of_three,
    tile_of_two,
)
from facepin.engine.jit import F1, subroutine
from facepin.engine.packing import join
from facepin.engine.simd import LANES, clamp_lanes, load, nearest, splat, store
from facepin.geometry import Array, Floats, Pixels
from facepin.model.arrays import CROP_ZERO, Layer

_ENTRY = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_weight", "first_channel", "channels", "vectors"),
            *("first_pixel", "pixels", "rows", "row_step", "quads"),
        )
    ]
)
PACKED_LAYERS = types.Tuple(
    (
        *(from_dtype(_ENTRY)[::1], types.int8[::1], types.int32[::1], F1),
        *(types.int64[::1], types.int64[::1], types.uint8[::1], types.int64, types.int64),
    )
)


class PackedLayers(NamedTuple):
    table: Array
    weights: Array
    bias: Array
    scales: Floats
    corners: Array
    """For each pixel of each layer: where its window begins in the maps,"""
    places: Array
    """and where its own channels go."""
    blank_maps: Pixels
    """All maps, end to end, with only their borders filled in."""
    first_pixel: int
    row_step: int
    """Where the crop's first pixel goes, and the bytes from one of its rows to the next."""


def pack_layers(layers: Sequence[Layer], size: int) -> PackedLayers:
    """For crops of `size` pixels."""
    table, parts = np.zeros(len(layers), _ENTRY), []
    first_row = size + 2 * layers[0].padding
    side, inputs, source, zero = size, 1, 0, CROP_ZERO
    borders = [*(layer.padding for layer in layers[1:]), 0]
    for layer, entry, border in zip(layers, table, borders, strict=True):
        weights = _in_tiles(layer.weights, inputs)
        groups, rows, quads, width, _ = weights.shape
        channels, bordered = groups * width, side + 2 * layer.padding
        bias = layer.bias - zero * layer.weights.sum(axis=(1, 2, 3))
        bias, scales = (np.pad(each, (0, channels - len(each))) for each in (bias, layer.scales))

        side, target = layer.side_after(side), source + bordered**2 * inputs
        pixels = np.pad(np.arange(side**2), (0, -(side**2) % PIXELS), "edge")  # to fill the tiles
        ys, xs = np.divmod(pixels, side)
        corners = source + (ys * bordered + xs) * layer.stride * inputs
        places = target + ((ys + border) * (side + 2 * border) + xs + border) * channels
        parts.append((weights, bias, scales, corners, places))
        entry["channels"], entry["vectors"], entry["pixels"] = channels, width // LANES, len(pixels)
        entry["rows"], entry["row_step"], entry["quads"] = rows, bordered * inputs, quads
        inputs, source, zero = channels, target, 0

    all_weights, all_bias, all_scales, all_corners, all_places = zip(*parts, strict=True)
    weights, table["first_weight"] = join(all_weights, np.int8)
    bias, table["first_channel"] = join(all_bias, np.int32)
    corners, table["first_pixel"] = join(all_corners, np.int64)
    scales, places = join(all_scales, np.float32)[0], join(all_places, np.int64)[0]
    maps = np.zeros(source + QUAD, np.uint8)
    maps[: first_row**2] = CROP_ZERO
    first_pixel = layers[0].padding * (first_row + 1)
    return PackedLayers(table, weights, bias, scales, corners, places, maps, first_pixel, first_row)


def _in_tiles(weights: Array, inputs: int) -> Array:
    """(tiles, rows, quads, channels, QUAD), for maps of `inputs` channels. Zeros fill the gaps."""
    outputs, kernel, _, used = weights.shape
    padded = np.pad(weights, ((0, -outputs % LANES), (0, 0), (0, 0), (0, inputs - used)))
    rows = padded.reshape(len(padded), kernel, -1)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % QUAD)))
    vectors = max(count for count in range(1, VECTORS + 1) if len(rows) % (count * LANES) == 0)
    tiles = rows.reshape(-1, vectors * LANES, kernel, rows.shape[2] // QUAD, QUAD)
    return tiles.transpose(0, 2, 3, 1, 4)


@subroutine
def run_layers(network: Any, maps: Pixels, sums: Array, outputs: Floats) -> None:
    """From the crop in `maps` to the last layer's `outputs`. `sums` has room for a tile."""
    for index in range(len(network.table)):
        layer, is_last = network.table[index], index == len(network.table) - 1
        window = layer.rows, layer.row_step, layer.quads
        for channel in range(0, layer.channels, layer.vectors * LANES):
            weights = network.weights[
                layer.first_weight + channel * layer.rows * layer.quads * QUAD :
            ]
            bias = network.bias[layer.first_channel + channel :]
            for first in range(layer.first_pixel, layer.first_pixel + layer.pixels, PIXELS):
                corners = network.corners[first:]
                if layer.vectors == 1:
                    tile_of_one(maps, corners, window, weights, bias, sums)
                elif layer.vectors == 2:
                    tile_of_two(maps, corners, window, weights, bias, sums)
                else:
                    tile_of_three(maps, corners, window, weights, bias, sums)
                for at in range(0, layer.vectors * LANES, LANES):
                    scales = load(network.scales, layer.first_channel + channel + at)
                    if is_last:
                        store(outputs, channel + at, load(sums, at) * scales)
                        continue
                    for pixel in range(PIXELS):
                        levels = load(sums, pixel * MOST_VECTORS * LANES + at) * scales
                        place = network.places[np.uint64(first + pixel)] + channel + at
                        store(maps, place, nearest(clamp_lanes(levels, splat(0), splat(255))))

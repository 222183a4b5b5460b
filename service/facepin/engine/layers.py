"""Compiled int8 convolutions, for pictures of any size.

On small feature maps they take half of onnxruntime's time, which has a fixed cost for each layer.
A feature map is uint8 (pictures, rows, columns, channels), with the padding of the next layer.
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
from facepin.engine.jit import F1, allocating, inlined, subroutine
from facepin.engine.packing import join
from facepin.engine.simd import LANES, clamp_lanes, load, nearest, splat, store
from facepin.geometry import Array, Floats, Pixels
from facepin.model.network import INPUT_ZERO, Layer

_SIZES = ("inputs", "channels", "vectors", "rows", "columns", "quads", "stride", "padding")
_ENTRY = np.dtype([(name, np.int64) for name in (*_SIZES, "first_weight", "first_channel")])
PACKED_LAYERS = types.Tuple((from_dtype(_ENTRY)[::1], types.int8[::1], types.int32[::1], F1))
_index = np.uint64  # numba does not test an unsigned index for being negative.


class PackedLayers(NamedTuple):
    """A network's layers, end to end. Channels are padded with zeros to fill whole vectors."""

    table: Array
    """For each layer: its channels in and out, its kernel's size, and where its arrays begin."""
    weights: Array
    bias: Array
    scales: Floats


class FeatureMaps(NamedTuple):
    """The working memory of `run_layers`, for a number of pictures of one size."""

    levels: Pixels
    """Every layer's input, end to end."""
    layout: Array
    """For each layer's input and then the output: its first byte, its rows and its columns."""
    corners: Array
    """For each output pixel of the current layer, where its kernel's window begins in `levels`."""
    places: Array
    """For each of those pixels, where its channels are written."""
    sums: Array


def pack_layers(layers: Sequence[Layer]) -> PackedLayers:
    """Lays the weights out for the CPU that this process runs on."""
    entries, parts, inputs, zero = [], [], 1, INPUT_ZERO
    for layer in layers:
        weights = _in_tiles(layer.weights, inputs)
        tiles, rows, quads, width, _ = weights.shape
        channels, columns = tiles * width, layer.weights.shape[2]
        # The first layer's input is stored with an offset, whose effect the bias takes out again.
        bias = layer.bias - zero * layer.weights.sum(axis=(1, 2, 3))
        padded = (np.pad(each, (0, channels - len(each))) for each in (bias, layer.scales))
        parts.append((weights, *padded))
        sizes = inputs, channels, width // LANES, rows, columns, quads
        entries.append((*sizes, layer.stride, layer.padding, 0, 0))
        inputs, zero = channels, 0

    table = np.array(entries, _ENTRY)
    all_weights, all_bias, all_scales = zip(*parts, strict=True)
    weights, table["first_weight"] = join(all_weights, np.int8)
    bias, table["first_channel"] = join(all_bias, np.int32)
    return PackedLayers(table, weights, bias, join(all_scales, np.float32)[0])


def _in_tiles(weights: Array, inputs: int) -> Array:
    """(tiles, rows, quads, channels, QUAD), for maps of `inputs` channels. Zeros fill the gaps."""
    outputs, kernel_rows, _, used = weights.shape
    padded = np.pad(weights, ((0, -outputs % LANES), (0, 0), (0, 0), (0, inputs - used)))
    rows = padded.reshape(len(padded), kernel_rows, -1)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % QUAD)))
    vectors = max(count for count in range(1, VECTORS + 1) if len(rows) % (count * LANES) == 0)
    tiles = rows.reshape(-1, vectors * LANES, kernel_rows, rows.shape[2] // QUAD, QUAD)
    return tiles.transpose(0, 2, 3, 1, 4)


@allocating
def make_maps(table: Array, pictures: int, rows: int, columns: int) -> Any:
    """Feature maps with their padding filled in, for up to so many pictures at once."""
    layout = np.empty((len(table) + 1, 3), np.int64)
    size = most_pixels = 0
    for index in range(len(table)):
        layer = table[index]
        rows, columns = rows + 2 * layer.padding, columns + 2 * layer.padding
        layout[index, 0], layout[index, 1], layout[index, 2] = size, rows, columns
        size += pictures * rows * columns * layer.inputs
        rows = (rows - layer.rows) // layer.stride + 1
        columns = (columns - layer.columns) // layer.stride + 1
        most_pixels = max(most_pixels, pictures * rows * columns + PIXELS)
    layout[-1, 0], layout[-1, 1], layout[-1, 2] = 0, rows, columns
    levels, input_size = np.empty(size + LANES, np.uint8), pictures * layout[0, 1] * layout[0, 2]
    for at in range(_index(input_size)):
        levels[at] = INPUT_ZERO
    for at in range(_index(input_size), _index(len(levels))):
        levels[at] = 0
    corners, places = np.empty(most_pixels, np.int64), np.empty(most_pixels, np.int64)
    sums = np.empty(PIXELS * MOST_VECTORS * LANES, np.int32)
    return FeatureMaps(levels, layout, corners, places, sums)


@inlined
def input_row(network: Any, maps: Any, picture: int, row: int) -> int:
    """Where a row of an input picture begins in `maps.levels`."""
    padding, rows, columns = network.table[0].padding, maps.layout[0, 1], maps.layout[0, 2]
    return int((picture * rows + row + padding) * columns + padding)


@inlined
def _find_addresses(table: Array, index: int, maps: Any, pictures: int) -> int:
    """Fills `maps.corners` and `maps.places` for one layer, and returns its number of pixels."""
    layer, layout, count = table[index], maps.layout, _index(0)
    padding = table[index + 1].padding if index + 1 < len(table) else 0
    rows, columns = layout[index + 1, 1], layout[index + 1, 2]
    for picture in range(pictures):
        for row in range(rows - 2 * padding):
            source_row = picture * layout[index, 1] + row * layer.stride
            corner = layout[index, 0] + source_row * layout[index, 2] * layer.inputs
            pixel = (picture * rows + row + padding) * columns + padding
            for column in range(columns - 2 * padding):
                maps.corners[count] = corner + column * layer.stride * layer.inputs
                maps.places[count] = layout[index + 1, 0] + (pixel + column) * layer.channels
                count += _index(1)
    # A tile always has PIXELS pixels, so the last pixel is repeated to fill the last tile.
    for extra in range(count, count + _index(PIXELS - 1)):
        last = count - _index(1)
        maps.corners[extra], maps.places[extra] = maps.corners[last], maps.places[last]
    return np.int64(count)  # type: ignore[return-value]


@subroutine
def run_layers(network: Any, maps: Any, pictures: int, outputs: Floats) -> None:
    """Runs the first so many pictures in `maps`, and writes the last layer's map to `outputs`."""
    levels, sums = maps.levels, maps.sums
    for index in range(len(network.table)):
        layer, is_last = network.table[index], index == len(network.table) - 1
        pixels = _find_addresses(network.table, index, maps, pictures)
        window = layer.rows, maps.layout[index, 2] * layer.inputs, layer.quads
        for channel in range(0, layer.channels, layer.vectors * LANES):
            first_weight = layer.first_weight + channel * layer.rows * layer.quads * QUAD
            weights = network.weights[first_weight:]
            bias = network.bias[layer.first_channel + channel :]
            for first in range(0, pixels, PIXELS):
                corners = maps.corners[first:]
                if layer.vectors == 1:
                    tile_of_one(levels, corners, window, weights, bias, sums)
                elif layer.vectors == 2:
                    tile_of_two(levels, corners, window, weights, bias, sums)
                else:
                    tile_of_three(levels, corners, window, weights, bias, sums)
                for at in range(0, layer.vectors * LANES, LANES):
                    scales = load(network.scales, layer.first_channel + channel + at)
                    for pixel in range(PIXELS):
                        values = load(sums, pixel * MOST_VECTORS * LANES + at) * scales
                        place = maps.places[_index(first + pixel)] + channel + at
                        if is_last:
                            store(outputs, place, values)
                        else:
                            store(levels, place, nearest(clamp_lanes(values, splat(0), splat(255))))

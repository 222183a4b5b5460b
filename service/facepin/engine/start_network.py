"""A start network: the compiled crop that it sees, and running it on those crops."""

import math
from typing import Any

import numpy as np
from numba import types

from facepin.engine import dot_products
from facepin.engine.features import NOISE_VARIANCE
from facepin.engine.jit import F2, IMAGE, compiled, compiled_on_first_use
from facepin.engine.layers import PACKED_LAYERS, PackedLayers, pack_layers, run_layers
from facepin.engine.network_graph import NETWORK_INPUT, NETWORK_OUTPUT, graph_of
from facepin.engine.onnx import open_session
from facepin.engine.packing import FACEPIN
from facepin.engine.pixels import note_addresses, read_grey, window_of
from facepin.engine.simd import (
    LANES,
    RAMP,
    clamp_lanes,
    load,
    nearest,
    prefetch,
    splat,
    store,
    total,
)
from facepin.engine.transforms import TRANSFORM_SIZE, XX, XY, YX, YY, X, Y
from facepin.errors import ModelError
from facepin.geometry import Floats, Pixels
from facepin.model.arrays import CROP_GAIN, CROP_ZERO, NETWORK_CONFIDENCE, Model, Network
from facepin.schemes import mirror_order

_ROWS_AHEAD = 4  # of a crop: their pixels are fetched from memory while this row is read
_BATCH = 64  # bounds the network's working memory in a crowd
_MIRROR = np.where(np.isin(np.arange(TRANSFORM_SIZE), (XX, YX)), -1, 1).astype(np.float32)
_f32 = np.float32


class NetworkSession:
    """One of a model's networks, loaded and checked. Threads may share it."""

    def __init__(self, network: Network, model: Model) -> None:
        self._size, self._span, self._layers = network.size, network.span, None
        if network.layers and dot_products.IS_SUPPORTED:
            self._layers = tuple(pack_layers(network.layers, network.size))
            self._outputs = len(network.layers[-1].weights)
        else:
            self._session = open_session(graph_of(network))
        points = len(model.mean_shape)
        try:
            rows = self.run(np.zeros((1, 1, 1), np.uint8), np.zeros((2, TRANSFORM_SIZE), _f32))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ModelError(f"the network does not fit the model: {error}") from error
        widths = [3 * points + NETWORK_CONFIDENCE]
        if not (model.retries or model.visibility_weight):
            widths.append(2 * points)
        if rows.shape not in [(2, width) for width in widths]:
            raise ModelError(f"the network does not fit the model: it gives {rows.shape[1:]}")
        if rows.dtype != np.float32 or not np.isfinite(rows).all():
            raise ModelError("the network does not give finite float32 shapes")
        order = mirror_order(model.card.mirror_pairs, points)
        self._mirror_columns = np.arange(rows.shape[1])
        swapped = np.append(2 * order[:, None] + (0, 1), 2 * points + order)[: rows.shape[1]]
        self._mirror_columns[: len(swapped)] = swapped
        self._mirror_signs = np.ones(rows.shape[1], _f32)
        self._mirror_signs[: 2 * points : 2] = -1

    def run(self, image: Pixels, transforms: Floats) -> Floats:
        """A row for each transform, as `Network` describes them."""
        if self._layers:
            answers = np.empty((len(transforms), self._outputs), _f32)
            _run_network(image, transforms, self._size, self._span, self._layers, answers)
            return answers
        if len(transforms) > _BATCH:
            batches = np.array_split(transforms, -(-len(transforms) // _BATCH))
            return np.concatenate([self.run(image, batch) for batch in batches])
        crops = np.empty((len(transforms), 1, self._size, self._size), _f32)
        cut_crops(image, transforms, self._span, crops)
        rows: Floats = self._session.run([NETWORK_OUTPUT], {NETWORK_INPUT: crops})[0]
        return rows

    def run_both_ways(self, image: Pixels, transforms: Floats) -> Floats:
        """The mean of `run` and of its answer for the mirror image, whose errors differ."""
        rows = self.run(image, np.concatenate([transforms, transforms * _MIRROR]))
        plain, mirrored = rows[: len(transforms)], rows[len(transforms) :]
        mean: Floats = (
            plain + mirrored.take(self._mirror_columns, axis=1) * self._mirror_signs
        ) * _f32(0.5)
        return mean


@compiled((IMAGE, F2, types.float32, types.float32[:, :, :, ::1]))
def cut_crops(image: Pixels, transforms: Floats, span: float, crops: Floats) -> None:
    """The network's input: squares of `span` box sides, with mean 0 and deviation 1.

    Each value is the sum of two pixels on its cell's diagonal, however large the face is.
    """
    size = crops.shape[2]
    count, step = size * size, _f32(span / size)
    addresses, values = np.empty(2 * size, np.int64), np.empty(6 * size, np.uint8)
    ramp = load(RAMP, 0)
    for face in range(len(transforms)):
        transform, window = transforms[face], window_of(image, transforms[face])
        xx, xy, yx, yy = (
            transform[XX] * step,
            transform[XY] * step,
            transform[YX] * step,
            transform[YY] * step,
        )
        ahead = int(yy * _ROWS_AHEAD) * image.strides[0] + int(xy * _ROWS_AHEAD) * image.strides[1]
        sums = squares = splat(0)
        for row in range(size):
            for tap in range(2):
                u = _f32(0.25 + 0.5 * tap - size / 2)
                v = u + _f32(row)
                x = splat(transform[X] + _f32(0.5) + xx * u + xy * v)
                y = splat(transform[Y] + _f32(0.5) + yx * u + yy * v)
                for first in range(0, size, LANES):
                    columns = ramp + splat(first)
                    xs, ys = x + splat(xx) * columns, y + splat(yx) * columns
                    note_addresses(image, window, xs, ys, addresses, tap * size + first)
            for spot in range(0, 2 * size, 8):
                prefetch(image, addresses[spot] + ahead)
            read_grey(image, addresses, 2 * size, np.int64(FACEPIN), values)
            for first in range(0, size, LANES):
                pixels = load(values, first) + load(values, size + first)
                sums, squares = sums + pixels, squares + pixels * pixels
                store(crops, face * count + row * size + first, pixels)
        mean = total(sums) / count
        gain = 1 / math.sqrt(max(total(squares) / count - mean * mean, 0.0) + 4 * NOISE_VARIANCE)
        for first in range(face * count, (face + 1) * count, LANES):
            store(crops, first, (load(crops, first) - splat(mean)) * splat(gain))


@compiled_on_first_use((IMAGE, F2, types.int64, types.float32, PACKED_LAYERS, F2))
def _run_network(
    image: Pixels, transforms: Floats, size: int, span: float, packed: Any, answers: Floats
) -> None:
    network = PackedLayers(*packed)
    crop, maps = np.empty((1, 1, size, size), _f32), np.empty(len(network.blank_maps), np.uint8)
    sums = np.empty(dot_products.PIXELS * dot_products.MOST_VECTORS * LANES, np.int32)
    outputs = np.empty(network.table[-1].channels, _f32)
    for at in range(np.uint64(len(maps))):
        maps[at] = network.blank_maps[at]
    for face in range(len(transforms)):
        cut_crops(image, transforms[face : face + 1], span, crop)
        for row in range(size):
            for first in range(0, size, LANES):
                levels = nearest(load(crop, row * size + first) * splat(CROP_GAIN))
                levels = clamp_lanes(levels + splat(CROP_ZERO), splat(0), splat(255))
                store(maps, network.first_pixel + row * network.row_step + first, levels)
        run_layers(network, maps, sums, outputs)
        for output in range(answers.shape[1]):
            answers[face, output] = outputs[output]

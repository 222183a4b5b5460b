"""A trained network's float layers, and the same as the engine's int8 ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facepin.geometry import Floats
from facepin.model.arrays import CROP_GAIN, MAX_WEIGHT, Layer


class Convolution(NamedTuple):
    weights: Floats
    bias: Floats
    stride: int
    padding: int


class Head(NamedTuple):
    weights: Floats
    """(outputs, features)."""
    bias: Floats


def quantise(
    layers: Sequence[Convolution], peaks: Sequence[float], head: Head
) -> tuple[Layer, ...]:
    """`peaks` are the greatest values that each layer's ReLU has to give."""
    last = Convolution(head.weights[..., None, None], head.bias, 1, 0)
    steps = [1 / CROP_GAIN, *(max(peak, 1e-6) / 255 for peak in peaks), 1]
    return tuple(map(_quantised, [*layers, last], steps, steps[1:]))


def _quantised(layer: Convolution, step_in: float, step_out: float) -> Layer:
    filters = layer.weights.transpose(0, 2, 3, 1)
    # A filter that learnt nothing still needs a step in which its bias fits 32 bits.
    steps = np.maximum(
        abs(filters).max(axis=(1, 2, 3)) / MAX_WEIGHT, (abs(layer.bias) + 1e-6) / step_in / 2**24
    )
    return Layer(
        np.rint(filters / steps[:, None, None, None]).astype(np.int8),
        np.rint(layer.bias / (steps * step_in)).astype(np.int32),
        (steps * step_in / step_out).astype(np.float32),
        layer.stride,
        layer.padding,
    )

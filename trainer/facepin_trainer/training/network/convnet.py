"""The PyTorch form of the engine's one kind of network, and its quantisation to int8."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from facepin.geometry import Floats
from facepin.model.network import (
    INPUT_GAIN,
    INPUT_ZERO,
    MAX_WEIGHT,
    NOISE_VARIANCE,
    Layer,
    Network,
    NetworkCrop,
    Output,
    record_type,
)

LayerSize = tuple[int | tuple[int, int], int, int, int]
"""A layer's kernel size, stride, padding and output channels."""
GREY_UNIT = 64  # A network that does not standardise its input sees (grey - INPUT_ZERO) / this.
_PEAK_QUANTILE = 0.99999  # Activations above this quantile are clipped, for finer int8 steps.


class ConvBlock(nn.Module):  # type: ignore[misc]
    """A convolution, batch normalisation and a ReLU."""

    def __init__(self, inputs: int, size: LayerSize) -> None:
        super().__init__()
        kernel, self.stride, self.padding, outputs = size
        self.shape = outputs, *np.broadcast_to(kernel, 2).tolist(), inputs
        # The filters are stored as a matrix, because the Muon optimiser only takes matrices.
        fan_in = math.prod(self.shape[1:])
        self.matrix = nn.Parameter(torch.randn(outputs, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        filters = self.matrix.view(self.shape).permute(0, 3, 1, 2)
        return self.norm(
            nn.functional.conv2d(maps, filters, None, self.stride, self.padding)
        ).relu_()

    def quantised(self, step_in: float, step_out: float) -> Layer:
        """The int8 layer, with the normalisation folded into its weights."""
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        filters = (self.matrix * gain[:, None]).view(self.shape)
        bias = self.norm.bias - self.norm.running_mean * gain
        return _quantise(filters, bias, step_in, step_out, self.stride, self.padding)


class ConvNet(nn.Module):  # type: ignore[misc]
    """Convolutions, and a linear head that gives the named `outputs` for each cell.

    Args:
        sizes: The convolutions.
        outputs, crop, standardise: As in `Network`.
        initial: What outputs predict before training, by name, if not 0.
        scales: The typical spread of outputs, by name, if not 1. With it, all learn at one rate.
    """

    def __init__(
        self, sizes: Sequence[LayerSize], outputs: Sequence[Output],
        crop: NetworkCrop | None = None, standardise: bool = True,
        initial: Mapping[str, ArrayLike] = {}, scales: Mapping[str, float] = {},
    ) -> None:  # fmt: skip
        super().__init__()
        self.outputs, self.crop, self.standardise = tuple(outputs), crop, standardise
        channels = [1, *(size[3] for size in sizes)]
        self.layers = nn.Sequential(*map(ConvBlock, channels, sizes))
        for buffer, values, default in (("origin", initial, 0), ("scale", scales, 1)):
            row = np.array(
                tuple(values.get(each.name, default) for each in outputs), record_type(outputs)
            )
            self.register_buffer(buffer, torch.from_numpy(row[None].view(np.float32)))
        self.head = zero_linear(channels[-1], len(self.origin))

    def features(self, pictures: Tensor) -> Tensor:
        """(pictures, rows, columns, channels), or (pictures, channels) if there is a crop."""
        maps = self.layers(self.prepared(pictures)).permute(0, 2, 3, 1).float()
        return maps.flatten(1) if self.crop else maps

    def predict(self, features: Tensor) -> dict[str, Tensor]:
        with torch.autocast(features.device.type, enabled=False):  # bfloat16 is too coarse here.
            rows = self.origin + self.scale * self.head(features)
        parts = rows.split([math.prod(output.shape) for output in self.outputs], dim=-1)
        return {
            output.name: part.reshape(*rows.shape[:-1], *output.shape)
            for output, part in zip(self.outputs, parts, strict=True)
        }

    def forward(self, pictures: Tensor) -> dict[str, Tensor]:
        """From the result of `cut_crops` or, for a network without a crop, from uint8 pictures."""
        return self.predict(self.features(pictures))

    def quantised(self, typical: Tensor) -> Network:
        """The network for the engine. `typical` inputs set the range of each layer's bytes."""
        self.requires_grad_(False)
        maps, layers = self.prepared(typical), []
        step = 1 / (INPUT_GAIN if self.standardise else GREY_UNIT)
        for block in self.layers.eval():
            maps, step_in = block(maps), step
            step = max(float(np.quantile(as_array(maps), _PEAK_QUANTILE)), 1e-6) / 255
            layers.append(block.quantised(step_in, step))
        filters = (self.scale[:, None] * self.head.weight)[:, None, None]
        layers.append(_quantise(filters, self.origin + self.scale * self.head.bias, step, 1))
        return Network(self.outputs, tuple(layers), self.crop, self.standardise)

    def prepared(self, pictures: Tensor) -> Tensor:
        """The first layer's input."""
        greys = pictures.float()
        if not self.standardise:
            greys = (greys - INPUT_ZERO) / GREY_UNIT
        elif not self.crop:
            greys = nn.functional.layer_norm(greys, greys.shape[1:], eps=NOISE_VARIANCE)
        return greys[..., None].permute(0, 3, 1, 2)  # PyTorch is quickest with channels last.


def _quantise(
    filters: Tensor,
    bias: Tensor,
    step_in: float,
    step_out: float,
    stride: int = 1,
    padding: int = 0,
) -> Layer:
    """One level of the layer's input stands for `step_in`, and one of its output for `step_out`."""
    weights, offsets = as_array(filters), as_array(bias)
    # A filter that learnt nothing still needs a step that is large enough for its bias to fit.
    least_steps = (abs(offsets) + 1e-6) / step_in / 2**24
    steps = np.maximum(abs(weights).max(axis=(1, 2, 3)) / MAX_WEIGHT, least_steps)
    levels = np.rint(weights / steps[:, None, None, None]).astype(np.int8)
    scales = (steps * step_in / step_out).astype(np.float32)
    return Layer(
        levels, np.rint(offsets / (steps * step_in)).astype(np.int32), scales, stride, padding
    )


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    return linear


def as_array(tensor: Tensor) -> Floats:
    array: Floats = tensor.detach().cpu().contiguous().numpy()
    return array

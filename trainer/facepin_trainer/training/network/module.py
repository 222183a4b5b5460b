"""The start network in PyTorch: seven small layers, and an output layer for each set of labels."""

import numpy as np
import torch
from torch import Tensor, nn

from facepin.geometry import Floats
from facepin.model.arrays import NETWORK_CONFIDENCE, Layer
from facepin_trainer.training.network.layers import as_array, stack
from facepin_trainer.training.network.quantise import Head, quantise

_SHAPE_SCALE = 0.1  # of an output, in box sides
_PEAK_QUANTILE = 0.99999


class StartNetwork(nn.Module):  # type: ignore[misc]
    """Gives the rows that `facepin.model.arrays.Network` describes."""

    def __init__(self, mean_shape: Floats, width: int) -> None:
        super().__init__()
        # From a 64 px crop, the last layer sees 2 x 2 cells.
        self.layers = stack(
            [
                (6, 4, 1, 32 if width >= 32 else min(width, 16)),
                (3, 2, 1, 2 * width),
                (3, 1, 1, 2 * width),
                (3, 2, 1, 4 * width),
                (3, 1, 1, 4 * width),
                (3, 2, 1, 4 * width),
                (2, 1, 0, 8 * width),
            ]
        )
        logits = len(mean_shape) + NETWORK_CONFIDENCE
        self.head = nn.Linear(8 * width, mean_shape.size + logits)
        # Extra data may follow other conventions: this learns the difference, and is then dropped.
        self.extra_head = nn.Linear(8 * width, mean_shape.size)
        for parameter in (*self.head.parameters(), *self.extra_head.parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("origin", torch.tensor([*mean_shape.flat, *[0.0] * logits]).float())
        self.register_buffer("scale", torch.tensor([_SHAPE_SCALE] * mean_shape.size + [1] * logits))

    def forward(self, crops: Tensor, is_extra: Tensor) -> Tensor:
        features = self.layers(crops).flatten(1).float()
        with torch.autocast(crops.device.type, enabled=False):
            outputs = self.head(features)
            outputs[:, : self.extra_head.out_features] += (
                self.extra_head(features) * is_extra[:, None]
            )
        return self.origin + self.scale * outputs

    def quantised(self, typical_crops: Floats) -> tuple[Layer, ...]:
        maps, peaks = torch.from_numpy(typical_crops).to(self.origin.device), []
        with torch.no_grad():
            for layer in self.layers.eval():
                maps = layer(maps)
                peaks.append(float(np.quantile(as_array(maps), _PEAK_QUANTILE)))
        weights = self.scale[:, None] * self.head.weight
        bias = self.origin + self.scale * self.head.bias
        layers = [layer.folded() for layer in self.layers]
        return quantise(layers, peaks, Head(as_array(weights), as_array(bias)))

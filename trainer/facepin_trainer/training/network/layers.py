"""Plain stacks of convolutions in PyTorch, which export as int8."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from facepin.geometry import Floats
from facepin_trainer.training.network.quantise import Convolution

LayerSize = tuple[int, int, int, int]
"""Kernel, stride, padding and output channels."""


class Layer(nn.Module):  # type: ignore[misc]
    """A convolution, batch normalisation and a ReLU."""

    def __init__(self, inputs: int, kernel: int, stride: int, padding: int, outputs: int) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, padding
        # A matrix, because that is what the Muon optimiser takes.
        self.matrix = nn.Parameter(torch.randn(outputs, kernel**2 * inputs))
        self.matrix.data /= self.matrix.shape[1] ** 0.5
        self.norm = nn.BatchNorm2d(outputs)

    def filters(self) -> Tensor:
        return self.matrix.view(len(self.matrix), self.kernel, self.kernel, -1).permute(0, 3, 1, 2)

    def forward(self, maps: Tensor) -> Tensor:
        sums = nn.functional.conv2d(maps, self.filters(), None, self.stride, self.padding)
        return self.norm(sums).relu_()

    def folded(self) -> Convolution:
        """With the normalisation worked into the weights."""
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        weights = self.filters() * gain[:, None, None, None]
        bias = self.norm.bias - self.norm.running_mean * gain
        return Convolution(as_array(weights), as_array(bias), self.stride, self.padding)


def stack(sizes: Sequence[LayerSize], inputs: int = 1) -> nn.Sequential:
    channels = [inputs, *(size[3] for size in sizes)]
    return nn.Sequential(*(Layer(each, *size) for each, size in zip(channels, sizes, strict=False)))


def as_array(tensor: Tensor) -> Floats:
    array: Floats = tensor.detach().cpu().contiguous().numpy()
    return array

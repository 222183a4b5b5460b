"""Gives a PyTorch network the weights of a finished detector's network, to train on from."""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from facepin.errors import ModelError
from facepin.geometry import Array
from facepin.model.network import INPUT_GAIN, Network
from facepin_trainer.training.network.convnet import GREY_UNIT, ConvNet

_ROW_NORM = 2  # About what Muon leaves a filter with, so that the usual learning rates suit.
_UNLIKELY_LOGIT = -6
Convolution = tuple[Array, Array]
"""Float filters (outputs, rows, columns, inputs), and their biases."""


@torch.no_grad()  # type: ignore[untyped-decorator]
def copy_weights(source: Network, target: ConvNet, typical: Tensor) -> None:
    """Afterwards `target` predicts what `source` does. `typical` inputs set its normalisations.

    Where `target` has more frames in a cell, the others start by seeing no faces.
    """
    *body, head = (
        [torch.tensor(part, dtype=torch.float32) for part in layer]
        for layer in (_from_layers if source.layers else _from_graph)(source)
    )
    if [filters.shape for filters, _ in body] != [block.shape for block in target.layers]:
        raise ModelError("the detector to start from has networks of other sizes")
    # Each feature map is scaled to a deviation near 1. `unit` takes it back to the source's scale.
    maps, unit = target.prepared(typical.cpu()), 1.0
    for block, (filters, bias) in zip(target.layers.eval(), body, strict=True):
        gains = (filters.flatten(1).norm(dim=1) * unit / _ROW_NORM).clamp(min=1e-9)
        block.matrix.copy_(filters.flatten(1) * unit / gains[:, None])
        weights = block.matrix.view(block.shape).permute(0, 3, 1, 2)
        sums = nn.functional.conv2d(maps, weights, None, block.stride, block.padding)
        variance, mean = torch.var_mean(sums, dim=(0, 2, 3))
        deviations = gains * (variance + block.norm.eps).sqrt()
        unit = float(deviations.mean())
        block.norm.running_mean, block.norm.running_var = mean, variance
        block.norm.weight.copy_(deviations / unit)
        block.norm.bias.copy_((bias + gains * mean) / unit)
        maps = block(maps)
    target.train()

    theirs, ours = source.columns, Network(target.outputs, graph=b"-").columns
    target.head.bias[ours["logit"].ravel()] = _UNLIKELY_LOGIT
    for output in source.outputs:
        old = theirs[output.name].ravel()
        new = ours[output.name].ravel()[: len(old)]
        target.head.weight[new] = head[0].flatten(1)[old] * unit / target.scale[new, None]
        target.head.bias[new] = head[1][old] / target.scale[new]


def _from_layers(network: Network) -> list[Convolution]:
    layers = [
        (layer.weights * layer.scales[:, None, None, None], layer.bias * layer.scales)
        for layer in network.layers
    ]
    levels = INPUT_GAIN if network.standardise else GREY_UNIT
    return [(layers[0][0] * levels, layers[0][1]), *layers[1:]]


def _from_graph(network: Network) -> list[Convolution]:
    """From the ONNX graphs of a detector's format 1, which rearrange their first layers."""
    graph = onnx.load_model_from_string(network.graph).graph
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    inputs = {node.output[0]: node.input for node in graph.node}

    def dequantised(name: str) -> Array:
        levels, scales = (arrays[part] for part in inputs[name][:2])
        return np.asarray((levels.T * scales).T)

    layers = []
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm"):
            filters, bias = map(dequantised, node.input[1:])
            layers.append((np.moveaxis(filters, 1, -1), bias))
    first, bias = layers[0]
    if network.standardise:
        # The refiner's 6 x 6 filters lie in rows of 12 pixels, and start at the fourth.
        layers[0] = first.reshape(len(first), 6, 12, 1)[:, :, 3:9], bias
    else:
        # The proposer's 4 x 4 filters are repeated for each of the four patches across a cell.
        layers[0] = first[:16, :, 0, :4, None] * GREY_UNIT, bias[:16]
        precision = arrays["precision"]
        layers[-1] = layers[-1][0] / precision[..., None], layers[-1][1] / precision.ravel()
    return layers

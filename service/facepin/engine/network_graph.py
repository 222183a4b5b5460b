"""A network's layers as an ONNX graph: for exports, and for CPUs that `layers` has no code for."""

from typing import Any

import numpy as np

from facepin.geometry import Array
from facepin.model.arrays import CROP_GAIN, CROP_ZERO, Network

NETWORK_INPUT, NETWORK_OUTPUT = "crops", "shapes"
RUN = 4
"""onnxruntime convolves four channels far faster than one, so four pixels in a row pass as such."""


def graph_of(network: Network) -> bytes:
    if network.graph:
        return network.graph
    from onnx import TensorProto, helper, numpy_helper  # slow to import

    nodes: list[Any] = []
    constants: list[Any] = []

    def apply(operator: str, *operands: str | Array | np.generic, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                constants.append(numpy_helper.from_array(np.array(operand), f"c{len(constants)}"))
            names.append(operand if isinstance(operand, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [f"n{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def rounded(values: str, zero: int) -> str:
        units = np.float32(1), np.uint8(zero)
        return apply("DequantizeLinear", apply("QuantizeLinear", values, *units), *units)

    size, first = network.size, network.layers[0]
    flowing = apply("Mul", NETWORK_INPUT, np.float32(CROP_GAIN))
    in_runs = (first.weights.shape[1], first.stride, first.padding) == (6, RUN, 1)
    if in_runs:
        flowing = apply("Reshape", flowing, np.array([-1, size, size // RUN, RUN]))
        flowing = apply("Transpose", flowing, perm=[0, 3, 1, 2])
    flowing = rounded(flowing, CROP_ZERO)
    for layer in network.layers:
        weights = layer.weights.transpose(0, 3, 1, 2)
        strides, pads = [layer.stride] * 2, [layer.padding] * 4
        if layer is first and in_runs:
            weights, strides[1], pads[1::2] = over_runs(weights, layer.padding), 1, (1, 1)
        if layer is network.layers[-1]:
            weights = weights.reshape(len(weights), -1)
        operands = [
            apply("DequantizeLinear", part, layer.scales, np.zeros(len(part), part.dtype), axis=0)
            for part in (weights, layer.bias)
        ]
        if layer is network.layers[-1]:
            apply("Gemm", rounded(apply("Flatten", flowing), 0), *operands, transB=1)
        else:
            flowing = rounded(apply("Conv", flowing, *operands, strides=strides, pads=pads), 0)
    nodes[-1].output[0] = NETWORK_OUTPUT
    crops, shapes = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["faces", *shape])
        for name, shape in ((NETWORK_INPUT, (1, size, size)), (NETWORK_OUTPUT, layer.bias.shape))
    )
    graph = helper.make_graph(nodes, "start", [crops], [shapes], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def over_runs(weights: Array, padding: int) -> Array:
    """Filters over one channel, (outputs, 1, height, width), rewritten to span three runs."""
    outputs, _, height, width = weights.shape
    wide = np.zeros((outputs, height, 3 * RUN), weights.dtype)
    wide[..., RUN - padding :][..., :width] = weights[:, 0]
    return np.ascontiguousarray(wide.reshape(outputs, height, 3, RUN).transpose(0, 3, 1, 2))

"""Writes a trained network as an int8 ONNX graph."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from facepin.engine.onnx import import_onnxruntime
from facepin.engine.start_network import NETWORK_INPUT, NETWORK_OUTPUT
from facepin.geometry import Floats
from facepin_trainer.training.network.batches import CROP_SIZE

RUN = 4


class Convolution(NamedTuple):
    weights: Floats
    bias: Floats
    stride: int
    padding: int


class Head(NamedTuple):
    weights: Floats
    """(outputs, features)."""
    bias: Floats


def export(layers: Sequence[Convolution], head: Head, calibration: Iterable[Floats]) -> bytes:
    """A ReLU follows each layer. `calibration` is batches of typical crops."""
    # Convolutions run far faster on four channels than on one: see four pixels in a row as such.
    grouped = np.array([-1, CROP_SIZE, CROP_SIZE // RUN, RUN])
    constants = [numpy_helper.from_array(grouped, "runs_shape")]
    nodes = [
        helper.make_node("Reshape", [NETWORK_INPUT, "runs_shape"], ["runs"]),
        helper.make_node("Transpose", ["runs"], ["channels"], perm=[0, 3, 1, 2]),
    ]
    convolving, weights, flowing = layer_nodes(layers, "channels", in_runs=True)
    nodes += convolving
    constants += weights
    constants += map(numpy_helper.from_array, head, Head._fields)
    nodes += [
        helper.make_node("Flatten", [flowing], ["features"]),
        helper.make_node("Gemm", ["features", *Head._fields], [NETWORK_OUTPUT], transB=1),
    ]
    crops, shapes = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["faces", *shape])
        for name, shape in (
            (NETWORK_INPUT, (1, CROP_SIZE, CROP_SIZE)),
            (NETWORK_OUTPUT, (len(head.bias),)),
        )
    )
    graph = helper.make_graph(nodes, "start", [crops], [shapes], constants)
    return quantise(graph, calibration)


def layer_nodes(
    layers: Sequence[Convolution], flowing: str, *, in_runs: bool
) -> tuple[list[NodeProto], list[TensorProto], str]:
    """The layers' nodes and constants, and the name of their output. `flowing` names their input.

    `in_runs` says that it is a grey picture, whose channels are `RUN` pixels of a row.
    """
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []
    for index, (weights, bias, stride, padding) in enumerate(layers):
        strides, pads = [stride] * 2, [padding] * 4
        if index == 0 and in_runs:
            weights, strides[1], pads[1::2] = _over_runs(weights, padding), stride // RUN, (1, 1)
        names = [f"weights{index}", f"bias{index}"]
        constants += map(numpy_helper.from_array, (weights, bias), names)
        nodes.append(
            helper.make_node("Conv", [flowing, *names], [f"sum{index}"], strides=strides, pads=pads)
        )
        flowing = f"active{index}"
        nodes.append(helper.make_node("Relu", [f"sum{index}"], [flowing]))
    return nodes, constants, flowing


def quantise(graph: GraphProto, calibration: Iterable[Floats]) -> bytes:
    """A float graph of one input as an int8 model. `calibration` is batches of typical input."""
    import_onnxruntime()
    from onnxruntime import quantization

    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    feeds = ({graph.input[0].name: batch} for batch in calibration)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Floats] | None:
            return next(feeds, None)

    logging.disable(logging.WARNING)  # It advises a preparation that this graph does not need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "start.onnx")
            quantization.quantize_static(
                model,
                path,
                Reader(),
                quant_format=quantization.QuantFormat.QDQ,
                # The answer stays float: 256 levels are too coarse for a coordinate.
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
                per_channel=True,
                # Seven-bit weights cannot overflow the 16-bit sums of CPUs without VNNI.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def _over_runs(weights: Floats, padding: int) -> Floats:
    """Filters over one channel, rewritten to span three runs of pixels."""
    outputs, _, height, width = weights.shape
    wide = np.zeros((outputs, height, 3 * RUN), np.float32)
    wide[..., RUN - padding :][..., :width] = weights[:, 0]
    return np.ascontiguousarray(wide.reshape(outputs, height, 3, RUN).transpose(0, 3, 1, 2))

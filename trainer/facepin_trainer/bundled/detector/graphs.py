"""The detector's networks as int8 ONNX graphs of uint8 input: (pictures, height, width)."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from facepin.detection.two_stage import BLANK, CELL, CROP_SIZE, INPUT, OUTPUT
from facepin.engine.network_graph import RUN, over_runs
from facepin.engine.onnx import import_onnxruntime
from facepin.geometry import Array, Floats, Pixels
from facepin_trainer.training.network.quantise import Convolution, Head

GREY_UNIT = 64  # The proposal network learns from (grey - BLANK) / GREY_UNIT.
NOISE_VARIANCE = 4.0  # Keeps the refining network from enlarging a blank crop's noise.

# The proposal network's answers share one 8-bit scale, which has to span the logits.
_PRECISION = np.array([1, 12, 12, 12, 12], np.float32)[:, None, None]


def proposer_graph(layers: Sequence[Convolution], head: Head, typical: Pixels) -> Array:
    """Its first layer sees patches that do not overlap. `typical` pictures set the 8-bit scales."""
    first, *others = layers
    channels, _, patch, _ = first.weights.shape
    # That layer takes a third as long if it does all the patches across a cell as one.
    together = np.einsum("pq,oyx->poqxy", np.eye(CELL // patch), first.weights[:, 0] / GREY_UNIT)
    constants = _constants(
        patch_weights=together.reshape(-1, CELL, patch, 1).astype(np.float32),
        patch_bias=np.tile(first.bias, CELL // patch),
        patches_shape=np.array([0, 0, -1, channels]),
    )
    convolving, weights_and_biases, features = _layer_nodes(others, "patches", in_runs=False)
    constants += weights_and_biases
    nodes = [
        helper.make_node(
            "Conv", ["channels", "patch_weights", "patch_bias"], ["sums"], strides=[patch, 1]
        ),
        helper.make_node("Relu", ["sums"], ["active"]),
        helper.make_node("Transpose", ["active"], ["joined"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["joined", "patches_shape"], ["parted"]),
        helper.make_node("Transpose", ["parted"], ["patches"], perm=[0, 3, 1, 2]),
        *convolving,
    ]
    weights = head.weights[..., None, None] * _PRECISION[..., None]
    constants += _constants(weights=weights, bias=head.bias * _PRECISION.ravel())
    nodes.append(helper.make_node("Conv", [features, "weights", "bias"], ["precise"]))
    greys = typical.astype(np.float32) - BLANK
    greys.flat[:2] = -BLANK, 255 - BLANK  # so that the input is quantised to exactly its own bytes
    model = _quantised(nodes, constants, greys, CELL)

    (quantising,) = (node for node in model.graph.node if node.input[0] == "channels")
    model.graph.node.remove(quantising)
    model.graph.node.append(helper.make_node("Div", ["precise", "precision"], [OUTPUT]))
    model.graph.initializer.extend(_constants(precision=_PRECISION))
    return _finished(model, _in_runs(INPUT, quantising.output[0]), [0, 0, -1, CELL], rank=4)


def refiner_graph(layers: Sequence[Convolution], head: Head, typical: Floats) -> Array:
    """`typical` crops are standardised already; the graph does that for itself."""
    nodes, constants, features = _layer_nodes(layers, "channels", in_runs=True)
    constants += _constants(weights=head.weights, bias=head.bias)
    nodes += [
        helper.make_node("Flatten", [features], ["features"]),
        helper.make_node("Gemm", ["features", "weights", "bias"], [OUTPUT], transB=1),
    ]
    model = _quantised(nodes, constants, typical, RUN)

    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    model.graph.initializer.extend(_constants(one=one, zero=zero, flat=np.array([0, 1, -1])))
    standardising = [
        helper.make_node("Cast", [INPUT], ["greys"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["greys", "flat"], ["rows"]),
        helper.make_node(
            "InstanceNormalization", ["rows", "one", "zero"], ["standard"], epsilon=NOISE_VARIANCE
        ),
        *_in_runs("standard", "channels"),
    ]
    return _finished(model, standardising, [0, CROP_SIZE, -1, RUN], rank=2)


def _quantised(
    nodes: list[NodeProto], constants: list[TensorProto], typical: Floats, run: int
) -> onnx.ModelProto:
    """The nodes start from "channels": pictures with `run` pixels of a row as their channels."""
    channels = helper.make_tensor_value_info("channels", TensorProto.FLOAT, ["n", run, "h", "w"])
    answers = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "detector", [channels], [answers], constants)
    runs = typical.reshape(*typical.shape[:2], -1, run).transpose(0, 3, 1, 2)
    return _as_int8(graph, np.ascontiguousarray(runs))


def _layer_nodes(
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
            weights, strides[1], pads[1::2] = over_runs(weights, padding), stride // RUN, (1, 1)
        names = [f"weights{index}", f"bias{index}"]
        constants += map(numpy_helper.from_array, (weights, bias), names)
        nodes.append(
            helper.make_node("Conv", [flowing, *names], [f"sum{index}"], strides=strides, pads=pads)
        )
        flowing = f"active{index}"
        nodes.append(helper.make_node("Relu", [f"sum{index}"], [flowing]))
    return nodes, constants, flowing


def _as_int8(graph: GraphProto, typical: Floats) -> onnx.ModelProto:
    """A float graph of one input as an int8 model, whose scales suit the `typical` batch."""
    import_onnxruntime()
    from onnxruntime import quantization

    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    feeds = iter([{graph.input[0].name: typical}])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Floats] | None:
            return next(feeds, None)

    logging.disable(logging.WARNING)  # It advises a preparation that this graph does not need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "network.onnx")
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
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


def _in_runs(source: str, target: str) -> list[NodeProto]:
    return [
        helper.make_node("Reshape", [source, "runs_shape"], ["runs"]),
        helper.make_node("Transpose", ["runs"], [target], perm=[0, 3, 1, 2]),
    ]


def _finished(
    model: onnx.ModelProto, opening: list[NodeProto], runs_shape: list[int], rank: int
) -> Array:
    """The model's bytes, after `opening` has been put before its layers."""
    graph = helper.make_graph(
        [*opening, *model.graph.node],
        model.graph.name,
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["pictures", "height", "width"])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [None] * rank)],
        [*model.graph.initializer, *_constants(runs_shape=np.array(runs_shape))],
    )
    model.graph.CopyFrom(graph)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def _constants(**arrays: Array) -> list[TensorProto]:
    return [numpy_helper.from_array(array, name) for name, array in arrays.items()]

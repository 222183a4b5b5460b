"""Networks as ONNX graphs, for exports and for CPUs that engine/layers.py has no kernel for.

onnxruntime is set up here, with no telemetry, no threads of its own and no access to files.
"""

import os
from typing import Any

import numpy as np

from facepin.errors import ModelError
from facepin.geometry import Array
from facepin.model.network import INPUT_GAIN, INPUT_ZERO, NOISE_VARIANCE, Network

_RUN = 4
"""onnxruntime convolves four channels much faster than one. So where it can, the first layer takes
each run of four pixels in a row as the four channels of one pixel."""


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this once, on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # On Windows, the variable has no effect.
    return onnxruntime


def open_session(graph: bytes) -> Any:
    """An inference session that runs on the calling thread; many threads may share it."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # External weights would be looked for in this folder, which cannot exist.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no narrower common class.
        raise ModelError(f"not a usable, self-contained ONNX network: {error}") from error


def graph_of(network: Network) -> bytes:
    """An ONNX graph that gives (pictures, outputs), or (pictures, outputs, rows, columns).

    A network with a crop takes standardised float (pictures, 1, height, width). Any other takes
    uint8 (pictures, height, width).
    """
    if network.graph:
        return network.graph
    from onnx import TensorProto, helper, numpy_helper  # This import is slow, and rarely needed.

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

    def as_bytes(values: str, zero: int) -> str:
        units = np.float32(1), np.uint8(zero)
        return apply("DequantizeLinear", apply("QuantizeLinear", values, *units), *units)

    crop, (first, *_), maps = network.crop, network.layers, "pictures"
    if not crop:
        maps = apply("Cast", apply("Unsqueeze", maps, np.array([1])), to=TensorProto.FLOAT)
    if network.standardise:
        if not crop:
            unit = np.ones(1, np.float32)
            maps = apply("InstanceNormalization", maps, unit, 0 * unit, epsilon=NOISE_VARIANCE)
        maps = apply("Mul", maps, np.float32(INPUT_GAIN))
    else:
        maps = apply("Sub", maps, np.float32(INPUT_ZERO))
    in_runs = crop and (first.weights.shape[2], first.stride, first.padding) == (6, _RUN, 1)
    if crop and in_runs:
        maps = apply("Reshape", maps, np.array([-1, crop.height, crop.width // _RUN, _RUN]))
        maps = apply("Transpose", maps, perm=[0, 3, 1, 2])
    maps = as_bytes(maps, INPUT_ZERO)
    for layer in network.layers:
        weights = layer.weights.transpose(0, 3, 1, 2)
        strides, pads = [layer.stride] * 2, [layer.padding] * 4
        if layer is first and in_runs:
            weights, strides[1], pads[1::2] = _over_runs(weights, layer.padding), 1, (1, 1)
        # Unlike its Conv, onnxruntime's int8 Gemm can give floats, which the outputs need.
        is_dense = crop and layer is network.layers[-1] and weights.shape[2:] == (1, 1)
        weights = weights[..., 0, 0] if is_dense else weights
        operands = [
            apply("DequantizeLinear", part, layer.scales, np.zeros(len(part), part.dtype), axis=0)
            for part in (weights, layer.bias)
        ]
        if is_dense:
            maps = apply("Gemm", as_bytes(apply("Flatten", maps), 0), *operands, transB=1)
        else:
            maps = apply("Conv", maps, *operands, strides=strides, pads=pads)
            maps = maps if layer is network.layers[-1] else as_bytes(maps, 0)

    kind = TensorProto.FLOAT if crop else TensorProto.UINT8
    size = (1, crop.height, crop.width) if crop else ("height", "width")
    pictures = helper.make_tensor_value_info("pictures", kind, ["pictures", *size])
    outputs = helper.make_tensor_value_info(
        maps, TensorProto.FLOAT, [None] * (2 if is_dense else 4)
    )
    graph = helper.make_graph(nodes, "network", [pictures], [outputs], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def _over_runs(weights: Array, padding: int) -> Array:
    """Rewrites filters of one channel, (outputs, 1, height, width), to span three runs."""
    outputs, _, height, width = weights.shape
    wide = np.zeros((outputs, height, 3 * _RUN), weights.dtype)
    wide[..., _RUN - padding :][..., :width] = weights[:, 0]
    return np.ascontiguousarray(wide.reshape(outputs, height, 3, _RUN).transpose(0, 3, 1, 2))

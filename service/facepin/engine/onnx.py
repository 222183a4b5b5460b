"""All set-up of onnxruntime: no telemetry, no threads of its own, no files beside the model."""

import os
from typing import Any

from facepin.errors import ModelError


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import
    import onnxruntime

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
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ModelError(f"not a usable, self-contained ONNX network: {error}") from error

"""Lays a model's stages end to end, as the kernels read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facepin.engine.simd import LANES
from facepin.geometry import Array, Floats, as_complex, tight_box
from facepin.model.arrays import Convention, Model

CACHE_LINE = 64
FACEPIN, DLIB, OPENCV = map(int, Convention)
START_OUTPUTS = "shape", "visible", "is_good", "log_error"

STAGE_ENTRY = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_probe", "probes", "contrast_group", "anchors_in_runs"),
            *("first_node", "trees", "depth"),
            *("first_leaf", "width"),
            *("first_basis", "outputs"),
        )
    ]
)


class Packed(NamedTuple):
    table: Array
    """For each stage and then each head: its sizes, and where its parts begin in the arrays."""
    anchors: Array
    offsets: Floats
    """(2, probes): all x, then all y."""
    nodes: Array
    leaves: Array
    basis: Floats
    mean_shape: Floats
    starts: Floats
    calibration: Floats
    tight_box: Floats
    """The centre and side of the box around a face's points. The side is 0 for other objects."""
    start_columns: Array
    """For each of START_OUTPUTS, its first column in a prediction, or -1 if the model lacks it."""
    reach: float
    start_stages: int
    convention: int


def pack(model: Model) -> Packed:
    stages = model.all_stages
    bases = [_padded(stage.basis.T).T for stage in stages]
    table = np.zeros(len(stages), STAGE_ENTRY)
    table["probes"] = [len(stage.anchors) for stage in stages]
    table["contrast_group"] = [stage.contrast_group for stage in stages]
    table["trees"] = [len(stage.nodes) for stage in stages]
    table["depth"] = [stage.depth for stage in stages]
    table["width"] = [len(basis) for basis in bases]
    table["outputs"] = [basis.shape[1] for basis in bases]
    runs = [_padded(stage.anchors).reshape(-1, LANES) for stage in stages]
    # Sampling is quicker if each run of LANES probes follows a single landmark.
    table["anchors_in_runs"] = [(run == run[:, :1]).all() for run in runs]
    anchors, table["first_probe"] = join(runs, np.int16)
    nodes, table["first_node"] = join([as_heap(stage.nodes) for stage in stages], np.int16)
    leaves, table["first_leaf"] = join([stage.leaves for stage in stages], np.int8)
    basis, table["first_basis"] = join(
        [basis.reshape(len(basis), -1, LANES).swapaxes(0, 1) for basis in bases], np.float32
    )
    offsets, _ = join([_padded(stage.offsets) for stage in stages], np.float32)
    return Packed(
        table,
        anchors.view(np.uint16),
        np.array(offsets.reshape(-1, 2).T, order="C"),
        nodes,
        leaves,
        basis,
        np.array(model.mean_shape, order="C"),
        np.array(model.starts, order="C"),
        np.array(model.calibration, order="C"),
        _tight_box(model),
        _start_columns(model),
        float(model.reach),
        model.start_stages,
        int(model.convention),
    )


def _start_columns(model: Model) -> Array:
    # Without a network, the mean shape is the whole prediction.
    columns = model.network.columns if model.network else {"shape": np.zeros(1, np.int64)}
    return np.array([np.min(columns.get(name, -1)) for name in START_OUTPUTS], np.int64)


def _tight_box(model: Model) -> Floats:
    centre, side = tight_box(as_complex(model.mean_shape))
    default = centre.real, centre.imag, side * model.has_face_scheme
    return np.array(model.tight_box or default, np.float32)


def as_heap(nodes: Array) -> Array:
    """Joins T trees into one heap, with roots at T to 2T - 1. Node n leads to 2n or 2n + 1."""
    depth = nodes.shape[1].bit_length()
    levels = [nodes[:, 2**level - 1 : 2 ** (level + 1) - 1] for level in range(depth)]
    return np.concatenate([level.reshape(-1, 3) for level in (levels[0], *levels)])


def _padded(rows: Array) -> Array:
    """Repeats the last row until the number of rows is a multiple of LANES."""
    return np.concatenate([rows, np.repeat(rows[-1:], -len(rows) % LANES, axis=0)])


def aligned_zeros(shape: Sequence[int], dtype: type) -> Array:
    """An array that starts on a cache line, so that no vector of 16 floats straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % CACHE_LINE
    return memory[skip : skip + size].view(dtype).reshape(shape)


def join(arrays: Sequence[Array], dtype: type) -> tuple[Array, Array]:
    """Joins arrays into one flat, aligned array. Also returns where each of them begins."""
    bounds = np.cumsum([0, *(array.size for array in arrays)])
    joined = aligned_zeros([bounds[-1]], dtype)
    for array, first in zip(arrays, bounds, strict=False):
        joined[first : first + array.size] = array.reshape(-1)
    return joined, bounds[:-1]

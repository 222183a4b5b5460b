"""Lays a model's stages end to end, as the kernels read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facepin.arrays import Array, Floats
from facepin.engine.lanes import LANES
from facepin.model.arrays import PROBE_BITS, Model

CACHE_LINE = 64
TREES_ABREAST = 4
PROBE_MASK = (1 << PROBE_BITS) - 1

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
    """A STAGE_ENTRY for each stage, then for the judge and the point judge where they exist."""
    anchors: Array
    offsets: Floats
    """(2, probes): all x, then all y."""
    nodes: Array
    leaves: Array
    basis: Floats
    mean_shape: Floats
    starts: Floats
    calibration: Floats
    start_stages: int
    convention: int


def pack(model: Model) -> Packed:
    stages = [stage for stage in (*model.stages, model.judge, model.point_judge) if stage]
    bases = [_padded(stage.basis.T).T for stage in stages]
    table = np.zeros(len(stages), STAGE_ENTRY)
    table["probes"] = [len(stage.anchors) for stage in stages]
    table["contrast_group"] = [stage.contrast_group for stage in stages]
    table["trees"] = [len(stage.nodes) for stage in stages]
    table["depth"] = [stage.depth for stage in stages]
    table["width"] = [len(basis) for basis in bases]
    table["outputs"] = [basis.shape[1] for basis in bases]
    runs = [_padded(stage.anchors).reshape(-1, LANES) for stage in stages]
    table["anchors_in_runs"] = [(run == run[:, :1]).all() for run in runs]
    anchors, table["first_probe"] = _join(runs, np.int16)
    nodes, table["first_node"] = _join(
        [_padded(pack_nodes(stage.nodes), TREES_ABREAST) for stage in stages], np.int32
    )
    leaves, table["first_leaf"] = _join([stage.leaves for stage in stages], np.int8)
    basis, table["first_basis"] = _join(
        [basis.reshape(len(basis), -1, LANES).swapaxes(0, 1) for basis in bases], np.float32
    )
    offsets, _ = _join([_padded(stage.offsets) for stage in stages], np.float32)
    return Packed(
        table,
        anchors.view(np.uint16),
        np.array(offsets.reshape(-1, 2).T, order="C"),
        nodes,
        leaves,
        basis,
        np.array(model.mean_shape, order="C"),
        np.array(model.starts, order="C"),
        np.array(model.calibration),
        model.start_stages,
        int(model.convention),
    )


def pack_nodes(nodes: Array) -> Array:
    """int32 (trees, 2**depth): a tree's lowest probe, then its nodes, which count from that."""
    a, b, threshold = nodes.astype(np.int32).transpose(2, 0, 1)
    lowest = np.minimum(a, b).min(axis=1, keepdims=True)
    tests = (a - lowest) | (b - lowest) << PROBE_BITS | threshold << 2 * PROBE_BITS
    return np.concatenate([lowest, tests], axis=1)


def _padded(rows: Array, step: int = LANES) -> Array:
    """With the last row repeated until the count is a multiple of `step`."""
    return np.concatenate([rows, np.repeat(rows[-1:], -len(rows) % step, axis=0)])


def aligned_zeros(shape: Sequence[int], dtype: type) -> Array:
    """An array that starts on a cache line, so that no vector of 16 floats straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % CACHE_LINE
    return memory[skip : skip + size].view(dtype).reshape(shape)


def _join(arrays: Sequence[Array], dtype: type) -> tuple[Array, Array]:
    """One flat array, and where each part of it begins."""
    bounds = np.cumsum([0, *(array.size for array in arrays)])
    joined = aligned_zeros([bounds[-1]], dtype)
    for array, first in zip(arrays, bounds, strict=False):
        joined[first : first + array.size] = array.reshape(-1)
    return joined, bounds[:-1]

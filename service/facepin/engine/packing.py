"""Lays a model's stages end to end, as the kernels read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facepin.arrays import Array, Floats
from facepin.engine.lanes import LANES
from facepin.model.arrays import Model

CACHE_LINE = 64

STAGE_ENTRY = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_probe", "probes", "contrast_group"),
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


def whole_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def pack(model: Model) -> Packed:
    stages = [stage for stage in (*model.stages, model.judge, model.point_judge) if stage]
    bases = [np.pad(stage.basis, ((0, 0), (0, -stage.basis.shape[1] % LANES))) for stage in stages]
    table = np.zeros(len(stages), STAGE_ENTRY)
    table["probes"] = [len(stage.anchors) for stage in stages]
    table["contrast_group"] = [stage.contrast_group for stage in stages]
    table["trees"] = [len(stage.nodes) for stage in stages]
    table["depth"] = [stage.depth for stage in stages]
    table["width"] = [len(basis) for basis in bases]
    table["outputs"] = [basis.shape[1] for basis in bases]
    anchors, table["first_probe"] = _join([stage.anchors for stage in stages], np.int16)
    nodes, table["first_node"] = _join([stage.nodes for stage in stages], np.int16)
    leaves, table["first_leaf"] = _join([stage.leaves for stage in stages], np.int8)
    basis, table["first_basis"] = _join(bases, np.float32)
    offsets, _ = _join([stage.offsets for stage in stages], np.float32)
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


def _join(arrays: Sequence[Array], dtype: type) -> tuple[Array, Array]:
    """One flat array that starts on a cache line, and where each part of it begins."""
    bounds = np.cumsum([0, *(array.size for array in arrays)])
    size = bounds[-1] * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % CACHE_LINE
    joined: Array = memory[skip : skip + size].view(dtype)
    for array, first in zip(arrays, bounds, strict=False):
        joined[first : first + array.size] = array.reshape(-1)
    return joined, bounds[:-1]

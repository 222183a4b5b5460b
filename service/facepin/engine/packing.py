"""Lays a model's stages end to end, as the kernels read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facepin.engine.simd import LANES
from facepin.geometry import Array, Floats
from facepin.model.arrays import Convention, Model

CACHE_LINE = 64
FACEPIN, DLIB, OPENCV = map(int, Convention)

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
    """A STAGE_ENTRY for each stage, then for each head that the model has."""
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
    """x, y and side; the side is 0 for an object that is not a face."""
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
        float(model.reach),
        model.start_stages,
        int(model.convention),
    )


def _tight_box(model: Model) -> Floats:
    low, high = model.mean_shape.min(axis=0), model.mean_shape.max(axis=0)
    side = np.sqrt((high - low).prod()) if model.has_face_scheme else 0
    return np.array(model.tight_box or (*(low + high) / 2, side), np.float32)


def as_heap(nodes: Array) -> Array:
    """All trees in one heap: the roots are at `trees` onwards, and n leads to 2n or 2n + 1."""
    depth = nodes.shape[1].bit_length()
    levels = [nodes[:, 2**level - 1 : 2 ** (level + 1) - 1] for level in range(depth)]
    return np.concatenate([level.reshape(-1, 3) for level in (levels[0], *levels)])


def _padded(rows: Array) -> Array:
    """With the last row repeated until the rows fill whole vectors."""
    return np.concatenate([rows, np.repeat(rows[-1:], -len(rows) % LANES, axis=0)])


def aligned_zeros(shape: Sequence[int], dtype: type) -> Array:
    """An array that starts on a cache line, so that no vector of 16 floats straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % CACHE_LINE
    return memory[skip : skip + size].view(dtype).reshape(shape)


def join(arrays: Sequence[Array], dtype: type) -> tuple[Array, Array]:
    """One flat array, and where each part of it begins."""
    bounds = np.cumsum([0, *(array.size for array in arrays)])
    joined = aligned_zeros([bounds[-1]], dtype)
    for array, first in zip(arrays, bounds, strict=False):
        joined[first : first + array.size] = array.reshape(-1)
    return joined, bounds[:-1]

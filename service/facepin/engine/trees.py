"""Compiled traversal of a stage's trees, and the sum of the leaves that they reach."""

from typing import Any

import numpy as np

from facepin.engine.jit import inlined, subroutine
from facepin.engine.packing import CACHE_LINE, Packed
from facepin.engine.simd import LANES, load, prefetch, splat, store
from facepin.geometry import Array, Floats, Pixels

_TREES_AT_ONCE = 64
_index = np.uint64


@inlined
def child(nodes: Array, node: Any, values: Pixels, first_value: Any) -> Any:
    """The next node in a heap (see `packing.as_heap`), computed without a branch to mispredict."""
    at = _index(3) * node
    a = np.int32(values[first_value + np.uint16(nodes[at])])
    b = np.int32(values[first_value + np.uint16(nodes[at + _index(1)])])
    return node + node + _index(a - b > nodes[at + _index(2)])


@subroutine
def walk_trees(
    nodes: Array, leaves: Array, trees: int, depth: int, width: int, values: Pixels, rows: Array
) -> None:
    """Writes to `rows` where each tree's leaf begins.

    Many trees take each step together, so that the CPU can overlap their loads from memory.
    """
    zero, first_leaf = _index(0), _index(trees << depth)
    for first in range(0, trees, _TREES_AT_ONCE):
        group = range(_index(first), _index(min(first + _TREES_AT_ONCE, trees)))
        for tree in group:
            rows[tree] = child(nodes, _index(trees) + tree, values, zero)
        for _ in range(depth - 1):
            for tree in group:
                rows[tree] = child(nodes, rows[tree], values, zero)
        # Leaves are rarely in the cache: fetch them while the next trees are walked.
        for tree in group:
            rows[tree] = (rows[tree] - first_leaf) * _index(width)
            prefetch(leaves, rows[tree])
        for line in range(CACHE_LINE, width + CACHE_LINE // 2, CACHE_LINE):
            for tree in group:
                prefetch(leaves, rows[tree] + _index(min(line, width - 1)))


@inlined
def add_leaves(model: Packed, stage: Any, rows: Array, sums: Floats, outputs: Floats) -> None:
    """Sums the leaves at `rows`, each times its own factor, and multiplies the sum by the basis."""
    leaves, basis, width = model.leaves[stage.first_leaf :], model.basis, stage.width
    for column in range(0, width, 2 * LANES):
        low = high = splat(0)
        for tree in range(stage.trees):
            row = np.int64(rows[_index(tree)])
            factor = splat(leaves[_index(row + width - 1)])
            low += load(leaves, row + column) * factor
            high += load(leaves, row + column + LANES) * factor
        store(sums, column, low)
        store(sums, column + LANES, high)
    sums[width - 1] = 1
    for column in range(0, stage.outputs, LANES):
        even = odd = splat(0)
        for component in range(0, width, 2):
            at = stage.first_basis + column * width + component * LANES
            even += load(basis, at) * splat(sums[_index(component)])
            odd += load(basis, at + LANES) * splat(sums[_index(component + 1)])
        store(outputs, column, even + odd)

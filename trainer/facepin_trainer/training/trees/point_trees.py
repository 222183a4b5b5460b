"""Grows trees whose splits reduce the variance of one landmark's residual.

A split sends a sample to the right if the difference of two probes' pixels is above a threshold.
"""

from typing import Any

import numpy as np

from facepin.engine.jit import compiled, inlined
from facepin.engine.packing import as_heap
from facepin.engine.simd import LANES, load, splat, store, where_above
from facepin.engine.trees import child
from facepin.geometry import Array, Floats, Pixels
from facepin_trainer.settings import Settings
from facepin_trainer.training.trees.stage_data import FULL_WEIGHT, Forest, StageData

# No difference of two pixels is larger, so a node with this threshold sends every sample left.
_MAX_DIFF = 255
_f32, _index = np.float32, np.uint64


def grow_point_tree(
    data: StageData, forest: Forest, tree: int, settings: Settings, rng: np.random.Generator
) -> None:
    """Fills in `forest.nodes[tree]` and `forest.reached[tree]`, from a bootstrap sample."""
    group = tree % len(data.pixels)
    pixels, nodes = data.pixels[group], forest.nodes[tree]
    (block, _), columns = np.divmod(data.split_outputs[group], LANES)
    labelled = np.flatnonzero(data.weights[block, :, columns[0]]).astype(np.uint32)
    count = min(settings.tree_samples, max(round(settings.tree_share * data.samples), 1))
    if not len(labelled):
        return
    chosen = labelled[np.sort(rng.integers(len(labelled), size=count, dtype=np.uint32))]
    # The random numbers for each node's batches of 16 candidate splits: 16 choose the samples that
    # give the thresholds, and 2 choose the probes.
    draws = rng.integers(2**31, size=(len(nodes), -(-settings.candidates // LANES), LANES + 2))
    rows = np.empty((count, pixels.shape[1] + LANES), np.uint8)
    targets = np.empty((count, 4), np.float32)
    _gather(pixels, data.residuals[block], data.weights[block], columns, chosen, rows, targets)
    _grow(rows, targets, draws, settings.refine_thresholds, nodes, _scratch(count, len(nodes)))
    _find_leaves(as_heap(nodes[None]).reshape(-1), settings.depth, pixels, forest.reached[tree])
    nodes[:, :2] += group * pixels.shape[1]


def _scratch(samples: int, nodes: int) -> tuple[Array, ...]:
    """Returns the work arrays of `_grow`. Allocating them inside it would slow its compilation.

    `order` lists the rows node by node, and `spans` holds each node's range in it. `tried` holds,
    for 16 candidate splits, the sums of x, y and weight on the right side, and the thresholds.
    """
    order, spans = np.arange(samples, dtype=np.uint32), np.zeros((2 * nodes + 1, 2), np.int64)
    spans[0, 1] = samples
    tried, histogram = np.empty((4, LANES), _f32), np.empty((2 * _MAX_DIFF + 1, 3), _f32)
    return order, np.empty_like(order), spans, tried, histogram


@compiled()
def _gather(
    pixels: Pixels, residuals: Floats, weights: Pixels, columns: Array, chosen: Array,
    rows: Pixels, targets: Floats,
) -> None:  # fmt: skip
    """Copies the chosen samples' pixels to `rows`, and their (x, y, weight) to `targets`.

    Each row ends with a copy of its first 16 pixels, so that a vector load from any probe wraps.
    """
    probes = pixels.shape[1]
    for row, sample in enumerate(chosen):
        for first in range(0, probes, LANES):
            store(rows, row * (probes + LANES) + first, load(pixels, sample * probes + first))
        store(rows, row * (probes + LANES) + probes, load(pixels, sample * probes))
        targets[row, 0] = residuals[sample, columns[0]]
        targets[row, 1] = residuals[sample, columns[1]]
        targets[row, 2] = weights[sample, columns[0]]


@inlined
def _gain(x: Any, y: Any, weight: Any, all_x: Any, all_y: Any, all_weight: Any) -> Any:
    """Returns a split's variance reduction, plus a constant, from one side's and the total sums."""
    rest = (all_x - x) ** 2 + (all_y - y) ** 2
    return (x * x + y * y) / (weight + FULL_WEIGHT) + rest / (all_weight - weight + FULL_WEIGHT)


@compiled()
def _grow(
    rows: Pixels, targets: Floats, draws: Array, refine: bool, nodes: Array, scratch: Any
) -> None:
    """Chooses each node's split, and divides the node's rows between its two children.

    Candidates are scored 16 at a time with SIMD: the probes a to a + 15 against b to b + 15, each
    with the pixel difference of a random sample as its threshold. With `refine`, the best pair of
    probes then gets the best of all thresholds, from a histogram of its differences.
    """
    stride, probes = rows.shape[1], rows.shape[1] - LANES
    order, right_rows, spans, tried, histogram = scratch
    for node in range(len(nodes)):
        members = order[spans[node, 0] : spans[node, 1]]
        all_x = all_y = all_weight = 0.0
        for row in members:
            all_x, all_y = all_x + targets[row, 0], all_y + targets[row, 1]
            all_weight += targets[row, 2]
        best, best_a, best_b, threshold = _gain(0, 0, 0, all_x, all_y, all_weight), 0, 0, _MAX_DIFF
        for run in range(draws.shape[1] if len(members) > 1 else 0):
            a = draws[node, run, LANES] % probes
            b = (a + 1 + draws[node, run, LANES + 1] % (probes - 1)) % probes
            for lane in range(LANES):
                row = members[draws[node, run, lane] % len(members)]
                tried[3, lane] = _f32(rows[row, a + lane]) - _f32(rows[row, b + lane])
            limits = load(tried, 3 * LANES)
            xs = ys = weights = splat(0)
            for row in members:
                differences = load(rows, row * stride + a) - load(rows, row * stride + b)
                xs = where_above(differences, limits, xs + splat(targets[row, 0]), xs)
                ys = where_above(differences, limits, ys + splat(targets[row, 1]), ys)
                weights = where_above(
                    differences, limits, weights + splat(targets[row, 2]), weights
                )
            store(tried, 0, xs)
            store(tried, LANES, ys)
            store(tried, 2 * LANES, weights)
            for lane in range(LANES):
                gain = _gain(
                    tried[0, lane], tried[1, lane], tried[2, lane], all_x, all_y, all_weight
                )
                if gain > best:
                    best, threshold = gain, int(tried[3, lane])
                    best_a, best_b = (a + lane) % probes, (b + lane) % probes
        if refine and best_a != best_b:
            histogram.fill(0)
            for row in members:
                slot = _index(_MAX_DIFF + np.int64(rows[row, best_a]) - np.int64(rows[row, best_b]))
                for column in range(3):
                    histogram[slot, column] += targets[row, column]
            x = y = weight = 0.0
            for level in range(len(histogram)):
                if histogram[level, 2] > 0:
                    x, y = x + histogram[level, 0], y + histogram[level, 1]
                    weight += histogram[level, 2]
                    gain = _gain(x, y, weight, all_x, all_y, all_weight)
                    if gain > best:
                        best, threshold = gain, level - _MAX_DIFF
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = best_a, best_b, threshold
        left = right = 0
        for row in members:
            above = int(np.int64(rows[row, best_a]) - np.int64(rows[row, best_b]) > threshold)
            members[_index(left)] = right_rows[_index(right)] = row
            left, right = left + 1 - above, right + above
        for moved in range(right):
            members[left + moved] = right_rows[moved]
        first, last = spans[node, 0], spans[node, 1]
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = first, first + left
        spans[2 * node + 2, 0], spans[2 * node + 2, 1] = first + left, last


@compiled()
def _find_leaves(tree: Array, depth: int, pixels: Pixels, reached: Pixels) -> None:
    """Writes to `reached` the leaf that each sample reaches.

    A batch of samples descends one level at a time, so that their memory loads can overlap.
    """
    values, probes = pixels.reshape(-1), pixels.shape[1]
    for first in range(0, len(reached), 512):
        batch = reached[first : first + 512]
        batch.fill(0)
        for level in range(depth):
            for sample in range(len(batch)):
                node, start = (
                    _index((1 << level) + batch[sample]),
                    _index((first + sample) * probes),
                )
                batch[sample] = child(tree, node, values, start) - _index(2 << level)

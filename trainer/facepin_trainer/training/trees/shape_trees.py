"""Grows trees as Kazemi and Sullivan do: random splits, scored on the whole shape's residual."""

import numpy as np

from facepin.engine.jit import compiled
from facepin.engine.simd import LANES, load, store
from facepin.geometry import Array, Floats, Pixels
from facepin.threads import in_parallel
from facepin_trainer.settings import Settings
from facepin_trainer.training.trees.stage_data import Forest, StageData

_MAX_THRESHOLD = 64  # Thresholds are drawn uniformly between minus and plus this many grey levels.
# Candidate splits are scored in bundles of five. A sample's five outcomes form a 5-bit pattern, and
# its residual is added once, to the sum for that pattern, rather than once for each candidate.
_BUNDLE = 5
# (candidates, patterns): 1 where a pattern has a candidate's bit set.
_OUTCOMES = (np.arange(2**_BUNDLE) >> np.arange(_BUNDLE)[:, None] & 1).astype(np.float32)


def pair_weights(positions: Array, prior: float) -> Array:
    """Returns the cumulative probabilities of all ordered pairs of probes, flattened.

    `positions` are complex. A pair's weight is exp(-distance / prior), or uniform if `prior` is 0.
    """
    distances = abs(positions[:, None] - positions).astype(np.float64)
    np.fill_diagonal(distances, np.inf)
    weights = np.exp((distances.min() - distances) / prior) if prior else np.isfinite(distances)
    return np.asarray(np.cumsum(weights) / weights.sum())


def grow_shape_tree(
    data: StageData,
    forest: Forest,
    tree: int,
    settings: Settings,
    rng: np.random.Generator,
    pairs: Array,
) -> None:
    """Fills in `forest.nodes[tree]` and `forest.reached[tree]`. `pairs` is from `pair_weights`."""
    pixels, reached = data.pixels[0], forest.reached[tree]
    bundles = -(-settings.candidates // _BUNDLE)
    patterns = np.empty((data.samples, bundles), np.uint8)
    for level in range(settings.depth):
        shape = (2**level, bundles * _BUNDLE)
        drawn = np.searchsorted(pairs[:-1], rng.random(shape))
        thresholds = rng.integers(-_MAX_THRESHOLD, _MAX_THRESHOLD, shape)
        splits = np.stack([*np.divmod(drawn, pixels.shape[1]), thresholds], axis=2).astype(np.int16)
        _outcome_patterns(pixels, reached, splits, patterns)
        gains = _gains(data, reached, patterns, 2**level)
        best = gains[:, : settings.candidates].argmax(axis=1)
        forest.nodes[tree, 2**level - 1 : 2 ** (level + 1) - 1] = splits[np.arange(2**level), best]
        _descend_one_level(patterns, best, reached)


def _gains(data: StageData, reached: Pixels, patterns: Pixels, nodes: int) -> Array:
    """Returns each candidate split's variance reduction, plus a constant: (nodes, candidates)."""

    def in_block(block: int) -> Array:
        sums = np.zeros((nodes, patterns.shape[1], 2**_BUNDLE, 2 * LANES), np.float32)
        _sum_by_pattern(data.residuals[block], data.weights[block], reached, patterns, sums)
        sides = np.stack([_OUTCOMES @ sums, (1 - _OUTCOMES) @ sums])
        explained = sides[..., :LANES] ** 2 / (sides[..., LANES:] + 1e-3)
        return np.asarray(explained.sum(axis=(0, -1)).reshape(nodes, -1))

    return np.asarray(np.sum(in_parallel(in_block, range(len(data.weights))), axis=0))


@compiled()
def _outcome_patterns(pixels: Pixels, reached: Pixels, splits: Array, patterns: Pixels) -> None:
    for sample in range(len(pixels)):
        node = reached[sample]
        for bundle in range(patterns.shape[1]):
            pattern = 0
            for bit in range(_BUNDLE):
                split = np.uint64(bundle * _BUNDLE + bit)
                a = np.int64(pixels[sample, np.uint16(splits[node, split, 0])])
                b = np.int64(pixels[sample, np.uint16(splits[node, split, 1])])
                pattern |= (a - b > splits[node, split, 2]) << bit
            patterns[sample, bundle] = pattern


@compiled()
def _sum_by_pattern(
    residuals: Floats, weights: Pixels, reached: Pixels, patterns: Pixels, sums: Floats
) -> None:
    bundles = patterns.shape[1]
    for sample in range(len(reached)):
        residual, weight = load(residuals, sample * LANES), load(weights, sample * LANES)
        for bundle in range(bundles):
            row = ((reached[sample] * bundles + bundle) << _BUNDLE) + patterns[sample, bundle]
            at = row * 2 * LANES
            store(sums, at, load(sums, at) + residual)
            store(sums, at + LANES, load(sums, at + LANES) + weight)


@compiled()
def _descend_one_level(patterns: Pixels, best: Array, reached: Pixels) -> None:
    for sample in range(len(reached)):
        bundle, bit = divmod(best[reached[sample]], _BUNDLE)
        reached[sample] = 2 * reached[sample] + (patterns[sample, bundle] >> bit & 1)

"""Grows trees as Kazemi and Sullivan do: random tests, judged on the whole shape's residual."""

import numpy as np

from facepin.engine.jit import compiled
from facepin.engine.simd import LANES, load, store
from facepin.geometry import Array, Floats, Pixels
from facepin.threads import in_parallel
from facepin_trainer.settings import Settings
from facepin_trainer.training.trees.stage_data import Forest, StageData

_THRESHOLDS = 64  # drawn evenly from minus this to this
# A sample is added up once for each bundle of tests, under the pattern of its outcomes.
_BUNDLE = 5
_OUTCOMES = (np.arange(2**_BUNDLE) >> np.arange(_BUNDLE)[:, None] & 1).astype(np.float32)


def pair_weights(positions: Array, prior: float) -> Array:
    """The cumulative chance of each ordered pair of probes, which lie at complex `positions`."""
    distances = abs(positions[:, None] - positions).astype(np.float64)
    np.fill_diagonal(distances, np.inf)
    weights = np.exp((distances.min() - distances) / prior) if prior else np.isfinite(distances)
    return np.asarray(np.cumsum(weights) / weights.sum())


def grow_shape_tree(
    stage_data: StageData,
    forest: Forest,
    tree: int,
    settings: Settings,
    rng: np.random.Generator,
    pairs: Array,
) -> None:
    pixels, reached = stage_data.pixels[0], forest.reached[tree]
    bundles = -(-settings.candidates // _BUNDLE)
    patterns = np.empty((stage_data.samples, bundles), np.uint8)
    for level in range(settings.depth):
        shape = (2**level, bundles * _BUNDLE)
        drawn = np.searchsorted(pairs[:-1], rng.random(shape))
        thresholds = rng.integers(-_THRESHOLDS, _THRESHOLDS, shape)
        tests = np.stack([*np.divmod(drawn, pixels.shape[1]), thresholds], axis=2).astype(np.int16)
        _try_tests(pixels, reached, tests, patterns)
        gains = _gains(stage_data, reached, patterns, 2**level)
        best = gains[:, : settings.candidates].argmax(axis=1)
        forest.nodes[tree, 2**level - 1 : 2 ** (level + 1) - 1] = tests[np.arange(2**level), best]
        _take_branches(patterns, best, reached)


def _gains(stage_data: StageData, reached: Pixels, patterns: Pixels, nodes: int) -> Array:
    """(nodes, tests): the variance that each test explains, up to a constant."""

    def in_block(block: int) -> Array:
        sums = np.zeros((nodes, patterns.shape[1], 2**_BUNDLE, 2 * LANES), np.float32)
        _add_up(stage_data.residuals[block], stage_data.weights[block], reached, patterns, sums)
        sides = np.stack([_OUTCOMES @ sums, (1 - _OUTCOMES) @ sums])
        explained = sides[..., :LANES] ** 2 / (sides[..., LANES:] + 1e-3)
        return np.asarray(explained.sum(axis=(0, -1)).reshape(nodes, -1))

    return np.asarray(np.sum(in_parallel(in_block, range(len(stage_data.weights))), axis=0))


@compiled()
def _try_tests(pixels: Pixels, reached: Pixels, tests: Array, patterns: Pixels) -> None:
    for sample in range(len(pixels)):
        node = reached[sample]
        for bundle in range(patterns.shape[1]):
            pattern = 0
            for bit in range(_BUNDLE):
                test = np.uint64(bundle * _BUNDLE + bit)
                a = np.int64(pixels[sample, np.uint16(tests[node, test, 0])])
                b = np.int64(pixels[sample, np.uint16(tests[node, test, 1])])
                pattern |= (a - b > tests[node, test, 2]) << bit
            patterns[sample, bundle] = pattern


@compiled()
def _add_up(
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
def _take_branches(patterns: Pixels, best: Array, reached: Pixels) -> None:
    for sample in range(len(reached)):
        bundle, bit = divmod(best[reached[sample]], _BUNDLE)
        reached[sample] = 2 * reached[sample] + (patterns[sample, bundle] >> bit & 1)

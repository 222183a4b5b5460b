"""A stage from local binary features and a global regression (Ren, Cao, Wei and Sun)."""

import numpy as np

from facepin.engine.lanes import LANES
from facepin_trainer.fitting.leaves import fit_ridge
from facepin_trainer.fitting.point_trees import grow_point_tree
from facepin_trainer.fitting.problem import Forest, Problem
from facepin_trainer.settings import Settings
from facepin_trainer.workers import in_parallel


def fit_lbf(problem: Problem, settings: Settings, rng: np.random.Generator) -> Forest:
    forest = Forest.empty(problem, settings.trees, settings.depth)
    rngs = rng.spawn(settings.trees)
    in_parallel(
        lambda tree: grow_point_tree(problem, forest, tree, settings, rngs[tree]),
        range(settings.trees),
    )
    if settings.ridge_passes:
        fit_ridge(problem, forest, settings.ridge, settings.ridge_passes)
    else:
        _keep_local_outputs(problem, forest)
    return forest


def _keep_local_outputs(problem: Problem, forest: Forest) -> None:
    """Each landmark moves by the mean of its own trees' answers."""
    _, trees, leaf_count, _ = forest.leaves.shape
    focus = problem.focus[np.arange(trees) % len(problem.focus)]
    for tree, reached in enumerate(forest.reached):
        for output in focus[tree]:
            block, column = divmod(output, LANES)
            sums = np.bincount(reached, problem.residuals[block, :, column], leaf_count)
            masses = np.bincount(reached, problem.weights[block, :, column], leaf_count)
            forest.leaves[block, tree, :, column] = sums / masses.clip(1) / (focus == output).sum()

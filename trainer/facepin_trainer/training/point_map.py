"""Fits the linear part of a correction: from a parent model's answers to the user's labels.

Each labelled point follows the parent's nearest points. A ridge regression then predicts what
remains from the parent's whole shape, with a lower penalty on the parent's points nearby.
"""

import numpy as np

from facepin.engine.correction import Corrector, interpolation
from facepin.geometry import Array, as_complex, as_pairs, similarity
from facepin.model.arrays import Correction, Model
from facepin_trainer.augment.shape_space import mirrored
from facepin_trainer.shapes import mean_of_present

# Lengths are in the parent's box units. A parent's point gets the full prior variance within about
# `_NEAR` of the labelled point, and this share of it further away.
_NEAR, _FAR_SHARE = 0.12, 0.03
_SAME_POINT = 0.08  # Two points of one name are the same landmark if they are this close.
_RIDGES, _FOLDS = (0.0007, 0.004, 0.02, 0.1, 1e3), 4
_MAX_CROSS_VALIDATED = 400
_NO_IMAGE = np.zeros((1, 1, 1), np.uint8)


class PointMap:
    """The pairs of a parent's `answers` and `labels`, both complex (samples, points) in pixels.

    `names` are those of the labelled points. `orders` are the mirror orders of the parent's points
    and of the labelled ones, if each pair may also be used mirrored.
    """

    def __init__(
        self, parent: Model, answers: Array, labels: Array, names: list[str],
        orders: tuple[Array, Array] | None,
    ) -> None:  # fmt: skip
        self._parent, self._names, self._orders = parent, names, orders
        turns, centres = (
            part[:, None] for part in similarity(as_complex(parent.output_mean), answers)
        )
        self._answers, self._labels = (answers - centres) / turns, (labels - centres) / turns

    def best_ridge(self, rows: Array, groups: Array) -> float:
        """Cross-validates on those samples. Samples of one group stay in one fold."""
        rows = rows[:: 1 + len(rows) // _MAX_CROSS_VALIDATED]
        folds = np.unique(groups[rows], return_inverse=True)[1] % _FOLDS
        if not folds.any():
            return _RIDGES[-1]

        def error(ridge: float) -> float:
            found = np.empty_like(self._labels[rows])
            for fold in np.unique(folds):
                corrector = Corrector(self.fit(rows[folds != fold], ridge))
                answers = as_pairs(self._answers[rows[folds == fold]])
                found[folds == fold] = as_complex(corrector.correct(_NO_IMAGE, answers))
            return float(np.nanmean(abs(found - self._labels[rows])))

        return min(_RIDGES, key=error)

    def fit(self, rows: Array, ridge: float) -> Correction:
        answers, labels = self._answers[rows], self._labels[rows]
        if self._orders:
            answers = np.vstack([answers, mirrored(answers, self._orders[0])])
            labels = np.vstack([labels, mirrored(labels, self._orders[1])])
            ridge *= 2
        # The correction finds its frame by a similarity fit to this mean, so training must too.
        parent_mean = answers.mean(axis=0)
        turns, centres = (part[:, None] for part in similarity(parent_mean, answers))
        deviations, labels = (answers - centres) / turns - parent_mean, (labels - centres) / turns
        # A point that none of these samples has still needs a place.
        places = mean_of_present(labels, axis=0)
        places = np.where(np.isnan(places), mean_of_present(self._labels, axis=0), places)
        follows = self._follows(parent_mean, places)
        targets = labels - places - deviations @ follows.T
        features = np.column_stack(
            [as_pairs(deviations).reshape(len(labels), -1), np.ones(len(labels))]
        )
        variances = np.exp(-((abs(places[:, None] - parent_mean) / _NEAR) ** 2)) + _FAR_SHARE
        penalties = np.column_stack(
            [np.repeat(ridge / variances, 2, axis=1), np.full(len(places), 1e-3)]
        )
        solved = np.stack(
            [_robust_ridge(features, *each) for each in zip(targets.T, penalties, strict=True)],
            axis=1,
        )
        return Correction(
            self._parent.card,
            as_pairs(parent_mean),
            as_pairs(places + solved[-1]),
            follows,
            as_pairs(solved[:-1]).reshape(len(solved) - 1, -1),
            max(float(np.quantile(np.linalg.norm(deviations, axis=1), 0.95)), 1e-3),
        )

    def _follows(self, parent_mean: Array, places: Array) -> Array:
        follows = interpolation(parent_mean, places)
        # Lids and lips lie close together but move apart, so a known point follows only itself.
        by_name = {name: index for index, name in enumerate(self._parent.card.point_names)}
        for point, name in enumerate(self._names):
            if name in by_name and abs(places[point] - parent_mean[by_name[name]]) < _SAME_POINT:
                follows[point] = np.arange(len(parent_mean)) == by_name[name]
        return follows


def _robust_ridge(features: Array, targets: Array, penalties: Array) -> Array:
    """Ridge regression to complex targets, repeated with less weight on the large errors."""
    features, targets = features[~np.isnan(targets)], targets[~np.isnan(targets)]
    solved, weights = np.zeros(len(penalties), complex), np.ones(len(targets))
    for _ in range(2 if len(targets) else 0):
        weighted = features.T * weights / weights.mean()
        sides = np.linalg.solve(
            weighted @ features + np.diag(penalties), weighted @ as_pairs(targets)
        )
        solved = sides @ (1, 1j)
        errors = abs(targets - features @ solved)
        weights = 1 / np.maximum(errors, 0.7 * np.median(errors) + 1e-9)
    return solved

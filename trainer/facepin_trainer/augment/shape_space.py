"""A PCA model of how the training shapes vary. Shapes are complex, (images, points)."""

from dataclasses import dataclass

import numpy as np

from facepin.geometry import Array

MODES = 10


@dataclass(frozen=True, eq=False)
class ShapeSpace:
    filled: Array
    """The shapes, with each missing point estimated from the other points."""
    turns: Array
    """(images,): the complex factor that rotates and scales the mean shape onto each shape."""
    modes: Array
    """(modes, points): the principal components, each scaled to one standard deviation."""
    rarity: Array
    """(images,): each shape's distance from the mean shape, divided by the mean distance."""


def mirrored(shapes: Array, order: Array) -> Array:
    """Flips shapes about x = 0, and renumbers their points by the mirror `order`."""
    return np.asarray(-shapes[..., order].conj())


def learn_shape_space(shapes: Array, mirror_order: Array | None) -> ShapeSpace:
    count, present = len(shapes), ~np.isnan(shapes)
    known = np.where(present, shapes, 0)
    average = known.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    if mirror_order is not None:
        average = (average + mirrored(average, mirror_order)) / 2
    average = average - average.mean()
    spread = float((abs(average) ** 2).sum())
    shift = np.where(present, known - average, 0).sum(axis=1) / np.maximum(present.sum(axis=1), 1)
    filled = np.where(present, shapes, average + shift[:, None])
    # With missing points, alternate between fitting the components and imputing from them.
    for _ in range(1 if present.all() else 8):
        centres = filled.mean(axis=1, keepdims=True)
        turns = (filled - centres) @ average.conj() / spread if spread > 1e-9 else np.ones(count)
        turns = np.where(abs(turns) > 1e-3, turns, 1)[:, None]
        deviations = (filled - centres) / turns - average
        pool = deviations
        if mirror_order is not None:
            pool = np.concatenate([deviations, mirrored(deviations, mirror_order)])
        rows = np.ascontiguousarray(pool, np.complex128).view(np.float64)
        variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
        variances, directions = variances[::-1][:MODES], directions.T[::-1][:MODES].copy()
        explained = (rows[:count] @ directions.T @ directions).view(np.complex128)
        filled = np.where(present, shapes, (average + explained) * turns + centres)
    distances = np.sqrt((abs(deviations) ** 2).mean(axis=1)) + 1e-6
    modes = directions.view(np.complex128) * np.sqrt(variances.clip(0))[:, None]
    return ShapeSpace(filled, turns[:, 0], modes, distances / distances.mean())

"""Runs a partly trained cascade on batches of views, through the inference engine itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from facepin.engine.cascade import Cascade, Inspection
from facepin.engine.transforms import similarities
from facepin.geometry import Array, Floats, as_complex, as_pairs
from facepin.model.arrays import Stage
from facepin.threads import in_parallel
from facepin_trainer.augment.augmenter import Augmenter, Rng, Views
from facepin_trainer.augment.boxes import Placed, draw_boxes, place
from facepin_trainer.augment.shape_space import mirrored

Result = TypeVar("Result")
Draw = Callable[[Augmenter, Rng, Array, Array], tuple[Views, Array, Array]]
"""Takes image indices and mirror flags. Returns views, and their boxes' centres and sides."""
_BATCH_PIXELS = 1 << 22


@dataclass(frozen=True, eq=False)
class Batch:
    """Views with boxes placed on them. Shapes are complex, (boxes, points), in box units."""

    first: int
    """The index of this batch's first box among the boxes of all batches."""
    views: Views
    placed: Placed
    truth: Array
    rng: Rng

    def starts(self, cascade: Cascade) -> Array:
        """The model's own start shapes."""
        predictions = cascade.predict(self.views.image, self.placed.transforms)
        shapes = as_complex(cascade.output(predictions, "shape"))
        return np.broadcast_to(shapes, (len(self.truth), shapes.shape[1])).copy()

    def fit(self, cascade: Cascade, starts: Array, stage_count: int) -> Array:
        predictions = cascade.as_predictions(as_pairs(starts))
        fit = cascade.run(self.views.image, self.placed.transforms, predictions, stage_count)
        return self.placed.in_units(as_complex(fit.landmarks))

    def inspect(self, cascade: Cascade, stage: Stage, shapes: Array) -> Inspection:
        in_pixels = as_pairs(self.placed.in_pixels(shapes))
        return cascade.inspect(self.views.image, self.placed.transforms, stage, in_pixels)


def over_batches(
    augmenter: Augmenter,
    cascade: Cascade,
    seed: Sequence[int],
    view_count: int,
    work: Callable[[Batch], Result],
    draw: Draw | None = None,
) -> list[Result]:
    """Renders `view_count` views in batches on all cores, and returns `work` of each batch.

    The results depend on `seed`, but not on the number of cores.
    """
    repeats, size = augmenter.settings.view_starts, max(_BATCH_PIXELS // augmenter.size**2, 1)
    images, mirror = augmenter.schedule(np.random.default_rng(seed), view_count)

    def run(first: int) -> Result:
        rng, rows = np.random.default_rng([*seed, 1 + first]), slice(first, first + size)
        views, centres, sides = (draw or ordinary)(augmenter, rng, images[rows], mirror[rows])
        placed = place(cascade.model, views, centres, sides)
        truth = placed.in_units(views.points[placed.views])
        return work(Batch(first * repeats, views, placed, truth, rng))

    return in_parallel(run, range(0, view_count, size))


def ordinary(
    augmenter: Augmenter, rng: Rng, images: Array, mirror: Array
) -> tuple[Views, Array, Array]:
    """The default `Draw`: views and boxes as the training settings describe them."""
    views = augmenter.draw(rng, images, mirror)
    return views, *draw_boxes(rng, views, augmenter.settings.view_starts, augmenter.settings)


def residuals(mean_shape: Floats, shapes: Array, truth: Array) -> Array:
    """The offsets from `shapes` to `truth`, rotated and scaled into the mean shape's frame."""
    turns = similarities(mean_shape, as_pairs(shapes))
    return np.asarray((truth - shapes) / np.where(abs(turns) > 0.01, turns, 1)[:, None])


def borrow_starts(augmenter: Augmenter, rng: Rng, starts: Array) -> None:
    """Replaces some of `starts`, in place, with the labelled shapes of random other images."""
    chosen = np.flatnonzero(rng.random(len(starts)) < augmenter.settings.borrowed_starts)
    starts[chosen] = augmenter.space.filled[
        rng.integers(len(augmenter.space.filled), size=len(chosen))
    ]
    if augmenter.mirror_order is not None:
        starts[chosen[::2]] = mirrored(starts[chosen[::2]], augmenter.mirror_order)

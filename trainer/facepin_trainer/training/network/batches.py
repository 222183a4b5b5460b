"""The network's training examples: crops cut from views by the engine's own kernel."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facepin.engine.network import cut_crops
from facepin.geometry import Array, Floats, as_pairs
from facepin.model.arrays import Model
from facepin.model.network import NetworkCrop
from facepin_trainer.augment.augmenter import Augmenter, Rng
from facepin_trainer.augment.boxes import draw_boxes, place
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.settings import Settings

CROP = NetworkCrop(width=64, height=64, span=1.4)
_MARGIN = 0.1
# A network needs more variety than trees can use.
_VIEWS = {
    "resolution": 64,
    "rotation": 12.0,
    "deformation": 0.8,
    "rare_shapes": 1.5,
    "occlusion": 0.35,
    "lighting": 1.0,
    "low_quality": 0.2,
    "box_jitter": 0.05,
}
_CORPUS_VIEWS = {"occlusion": 0.08}  # A synthetic corpus already has occluders.
# This share of the views is rotated far beyond the network's range, so that it learns to give a low
# confidence when it cannot find the object.
_OUT_OF_RANGE_SHARE = 0.025


class Difficulty(NamedTuple):
    """The shares of the examples that are made hard in each of these ways."""

    detector_boxes: float
    stray_boxes: float
    widely_rolled: float


# The small network gets the caller's box. The large one mostly starts from the small one's fit.
FROM_ANY_BOX, FROM_A_FIT = Difficulty(0.7, 0.1, 0.25), Difficulty(0.35, 0.03, 0.12)


class Examples(NamedTuple):
    crops: Floats
    shapes: Floats
    """(count, points, 2) in box units, NaN where missing."""
    hidden: Floats
    """(count, points): the probability that a point cannot be seen; NaN if unknown."""
    is_findable: Array
    """Whether there is an object, at an angle that the network learns."""


class ExampleSource:
    def __init__(
        self, model: Model, cache: CropCache, mirror_order: Array | None, settings: Settings,
        difficulty: Difficulty,
    ) -> None:  # fmt: skip
        self._model, self._difficulty = model, difficulty
        changes = _VIEWS | (_CORPUS_VIEWS if cache.is_synthetic.all() else {})
        changes["detector_boxes"] = difficulty.detector_boxes if settings.detector_boxes else 0.0
        milder = replace(cache, emphasis=np.sqrt(cache.emphasis))
        self._augmenter = Augmenter(
            milder, mirror_order, settings.model_copy(update=changes), _MARGIN
        )

    def draw(self, rng: Rng, count: int) -> Examples:
        augmenter, settings, kind = self._augmenter, self._augmenter.settings, rng.random(count)
        degrees = np.where(
            kind < self._difficulty.widely_rolled,
            rng.uniform(-settings.network_roll, settings.network_roll, count),
            rng.normal(0, settings.rotation, count),
        )
        is_out_of_range = (kind > 1 - _OUT_OF_RANGE_SHARE) & (settings.network_roll < 60)
        degrees[is_out_of_range] = rng.uniform(75, 285, is_out_of_range.sum())
        images, mirror = augmenter.pick(rng, count)
        views = augmenter.draw(rng, images, mirror, degrees)
        # An image without visibility labels is known only where we occluded it. Using just those
        # points would teach the network that every point is hidden.
        views.hidden[np.isnan(augmenter.cache.hidden[images]).all(axis=1)] = np.nan
        boxes = draw_boxes(rng, views, 1, settings, self._difficulty.stray_boxes)
        placed = place(self._model, views, *boxes)
        crops = cut_crops(views.image, placed.transforms, CROP)
        shapes = as_pairs(placed.in_units(views.points))
        return Examples(crops, shapes, views.hidden, ~is_out_of_range & ~views.is_blank)

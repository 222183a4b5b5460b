"""The network's training examples: crops cut from views by the engine's own kernel."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facepin.engine.start_network import cut_crops
from facepin.geometry import Array, Floats, as_pairs
from facepin.model.arrays import Model
from facepin_trainer.augment.augmenter import Augmenter, Rng
from facepin_trainer.augment.boxes import draw_boxes, place
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.settings import Settings

CROP_SIZE, CROP_SPAN = 64, 1.4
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
_CORPUS_VIEWS = {"occlusion": 0.08}  # It has occluders of its own.
_UPSET = 0.025  # the share of views turned too far, for the network to say that it cannot tell


class Difficulty(NamedTuple):
    """Shares of the examples."""

    detector_boxes: float
    stray_boxes: float
    widely_rolled: float


# The small network gets the caller's box. The large one mostly gets the small one's answer.
FROM_ANY_BOX, FROM_AN_ANSWER = Difficulty(0.7, 0.1, 0.25), Difficulty(0.35, 0.03, 0.12)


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
        is_upset = (kind > 1 - _UPSET) & (settings.network_roll < 60)
        degrees[is_upset] = rng.uniform(75, 285, is_upset.sum())
        images, mirror = augmenter.pick(rng, count)
        views = augmenter.draw(rng, images, mirror, degrees)
        # Where only the occluded points are known, the network would learn that all are hidden.
        views.hidden[np.isnan(augmenter.cache.hidden[images]).all(axis=1)] = np.nan
        boxes = draw_boxes(rng, views, 1, settings, self._difficulty.stray_boxes)
        placed = place(self._model, views, *boxes)
        crops = np.empty((count, 1, CROP_SIZE, CROP_SIZE), np.float32)
        cut_crops(views.image, placed.transforms, CROP_SPAN, crops)
        shapes = as_pairs(placed.in_units(views.points))
        return Examples(crops, shapes, views.hidden, ~is_upset & ~views.is_blank)

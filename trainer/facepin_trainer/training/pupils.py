"""Teaches a face model to find the pupils, where a corpus has labelled them."""

from dataclasses import replace

import numpy as np

from facepin.engine.transforms import similarities
from facepin.geometry import Array, as_complex, as_pairs
from facepin.model.arrays import Model
from facepin.schemes import IBUG68, mirror_order
from facepin_trainer.augment.augmenter import Augmenter
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.augment.fits import Batch
from facepin_trainer.settings import Settings
from facepin_trainer.training.heads import HeadPlan, add_head, head_settings

_RADIUS = 0.07
_POINTS = len(IBUG68.point_names)


def add_pupils(model: Model, cache: CropCache, settings: Settings) -> Model:
    """Leaves the model as it is if no image of `cache` has both pupils in view."""
    can_be_seen = ~(cache.hidden[:, IBUG68.eyes] > 0.5).any(axis=1)
    cache = cache.subset(np.flatnonzero(can_be_seen & ~np.isnan(cache.pupils).any(axis=1)))
    if not len(cache.shapes):
        return model
    # The pupils are appended as two more landmarks, so that augmentation moves them with the rest.
    cache = replace(
        cache,
        shapes=np.hstack([cache.shapes, cache.pupils]),
        hidden=np.pad(cache.hidden, ((0, 0), (0, 2))),
    )
    order = mirror_order([*IBUG68.mirror_pairs, (_POINTS, _POINTS + 1)], _POINTS + 2)

    def targets(batch: Batch, shapes: Array) -> Array:
        centres = as_complex(IBUG68.five_points(as_pairs(shapes))[:, :2])
        turns = similarities(model.mean_shape, as_pairs(shapes))[:, None]
        offsets = (batch.truth[:, _POINTS:] - centres) / turns
        offsets[~(abs(offsets) < _RADIUS)] = complex(np.nan, np.nan)  # The fit missed the eye.
        return as_pairs(offsets).reshape(len(shapes), 4)

    def focus(landmarks: Array) -> Array:
        return np.asarray(2 * (landmarks[:, None] >= IBUG68.right_eye.start) + (0, 1))

    plan = HeadPlan("pupil_head", 4, _RADIUS, focus, targets, np.arange(_POINTS)[IBUG68.eyes])
    changes = {"trees": 192, "groups": 12, "probes": 32, "shrinkage": 0.12, "occlusion": 0.0}
    return add_head(model, plan, Augmenter(cache, order, head_settings(settings, **changes), 0.1))

"""Makes the network's starts on its own training images at least as wrong as on unseen ones."""

import numpy as np

from facepin.engine.cascade import Cascade
from facepin.engine.transforms import similarities
from facepin.geometry import Array, as_pairs
from facepin.model.arrays import Model
from facepin_trainer.augment.augmenter import Augmenter, Rng
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.augment.data import TrainingData
from facepin_trainer.augment.fits import Batch, over_batches, residuals
from facepin_trainer.settings import Settings

_VIEWS = 2000
# At least this share of an unseen image's error is added, even if the network hardly overfits,
# because it teaches the trees to trust the pixels more than their start.
_LEAST_SHARE = 0.65


class StartNoise:
    def __init__(self, model: Model, data: TrainingData, settings: Settings) -> None:
        cascade, self._mean_shape = Cascade(model), model.mean_shape

        def mistakes(batch: Batch) -> Array:
            return np.nan_to_num(residuals(model.mean_shape, batch.starts(cascade), batch.truth))

        def mistakes_on(cache: CropCache) -> Array:
            augmenter = Augmenter(cache, data.mirror_order, settings, margin=0.15)
            return np.concatenate(
                over_batches(augmenter, cascade, [settings.seed], _VIEWS, mistakes)
            )

        unseen = mistakes_on(data.unseen)
        ratio = abs(mistakes_on(data.training)).mean() / max(abs(unseen).mean(), 1e-9)
        # Independent errors add up in squares.
        self._extra = (unseen * np.sqrt(max(1 - ratio**2, _LEAST_SHARE**2))).astype(np.complex64)

    def add_to(self, rng: Rng, starts: Array) -> None:
        """Adds to each start a part of a mistake that the network made on a held-out image."""
        turns = similarities(self._mean_shape, as_pairs(starts))
        starts -= turns[:, None] * self._extra[rng.integers(len(self._extra), size=len(starts))]

"""A model's error on held-out images, as they are."""

import numpy as np

from facepin.engine.cascade import Cascade
from facepin.geometry import Array, as_pairs
from facepin.model.arrays import Model
from facepin_trainer.augment.augmenter import Augmenter
from facepin_trainer.augment.crop_cache import NATIVE_SLACK
from facepin_trainer.augment.data import TrainingData
from facepin_trainer.augment.fits import Batch, over_batches
from facepin_trainer.evaluation import metrics
from facepin_trainer.settings import NO_AUGMENTATION, Settings

_FEWEST_VIEWS, _MOST_VIEWS = 200, 4000


class Validator:
    def __init__(self, data: TrainingData, settings: Settings) -> None:
        # Slightly moved boxes make several trials of each image in a small set.
        plain = NO_AUGMENTATION | {
            "box_jitter": settings.box_jitter / 4,
            "resolution": round(settings.resolution * NATIVE_SLACK),
            "view_starts": 1,
        }
        self._augmenter = Augmenter(
            data.unseen, data.mirror_order, settings.model_copy(update=plain)
        )
        self._views = int(np.clip(2 * len(data.unseen.shapes), _FEWEST_VIEWS, _MOST_VIEWS))
        # A corpus holds profiles, whose eyes have no distance between them to measure by.
        scheme = None if data.unseen.is_synthetic.any() else data.scheme
        self.normaliser = metrics.default_normaliser(scheme, data.unseen.shapes.shape[1])

    def errors(self, model: Model) -> Array:
        cascade = Cascade(model)

        def measure(batch: Batch) -> Array:
            found = batch.fit(cascade, batch.starts(cascade), len(model.stages))
            return metrics.errors(as_pairs(found), as_pairs(batch.truth), self.normaliser)

        return np.concatenate(over_batches(self._augmenter, cascade, [0], self._views, measure))

    def mean_error(self, model: Model) -> float:
        return metrics.summarise(self.errors(model)).mean

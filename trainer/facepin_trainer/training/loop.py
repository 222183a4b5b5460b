"""The one cascade training loop: sample where the model so far ends up, then fit a stage."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from facepin.engine.cascade import Cascade
from facepin.geometry import Array, Floats, as_pairs
from facepin.model.arrays import Model, Stage
from facepin_trainer.augment.augmenter import Augmenter
from facepin_trainer.augment.data import TrainingData
from facepin_trainer.augment.fits import Batch, borrow_starts, over_batches, residuals
from facepin_trainer.settings import Settings
from facepin_trainer.shapes import mean_of_present
from facepin_trainer.training.network.start_noise import StartNoise
from facepin_trainer.training.trees.stage import fit_stage, place_probes
from facepin_trainer.training.trees.stage_data import StageData

_SMALLEST_ERROR = 0.004  # in box sides; samples nearer than this weigh no more
_START_SHIFT = 0.05


def grow_cascade(model: Model, data: TrainingData, settings: Settings) -> Iterator[Model]:
    """Yields the model with one more stage each time. A stage depends only on those before it."""
    augmenter = Augmenter(data.training, data.mirror_order, settings, 0.15 if model.network else 0)
    start_noise = StartNoise(model, data, settings) if model.network else None
    while len(model.stages) < settings.stages:
        stages = (*model.stages, _train_stage(model, augmenter, start_noise))
        apart = min(settings.start_stages, len(stages)) if settings.starts > 1 else 0
        model = replace(model, stages=stages, starts=_starts(settings.starts), start_stages=apart)
        yield model


def first_stages(model: Model, count: int) -> Model:
    """The model as it was when it had this many stages."""
    return replace(model, stages=model.stages[:count], start_stages=min(model.start_stages, count))


def _train_stage(model: Model, augmenter: Augmenter, start_noise: StartNoise | None) -> Stage:
    settings, index = augmenter.settings, len(model.stages)
    progress = index / max(settings.stages - 1, 1)
    radius = settings.first_radius * (settings.last_radius / settings.first_radius) ** progress
    rng = np.random.default_rng([settings.seed, 1, index])
    layout = place_probes(model.mean_shape, model.mean_shape.size, radius, index, settings, rng)
    # A stage that the starts pass apart learns from single starts, not merged ones.
    alone = replace(model, starts=_starts(1)) if index < settings.start_stages else model
    cascade = Cascade(replace(alone, stages=(*model.stages, layout.stage)))

    images = len(augmenter.cache.shapes)
    views = settings.views * images
    focus = 2 * layout.landmarks[:, None] + (0, 1)
    samples = views * settings.view_starts
    stage_data = StageData(samples, settings.probes, model.mean_shape.size, focus, images)

    def collect(batch: Batch) -> None:
        starts = batch.starts(cascade)
        borrow_starts(augmenter, batch.rng, starts)
        if start_noise:
            start_noise.add_to(batch.rng, starts)
        shapes = batch.fit(cascade, starts, index)
        remaining = residuals(model.mean_shape, shapes, batch.truth)
        targets = as_pairs(remaining).reshape(len(shapes), -1)
        pixels = batch.inspect(cascade, layout.stage, shapes).pixels
        stage_data.put(batch.first, pixels, targets, _weights(remaining, settings.robustness))

    seed = [settings.seed, 2, index if settings.fresh_views else 0]
    over_batches(augmenter, cascade, seed, views, collect)
    is_late = 3 * (index + 1) > 2 * settings.stages
    components = settings.components if is_late else settings.first_components
    return fit_stage(layout, model.mean_shape, stage_data, settings, rng, components)


def _weights(remaining: Array, robustness: float) -> Array:
    """For each coordinate: less for a sample that is far off, which squares would overrate."""
    errors = np.fmax(mean_of_present(abs(remaining)), _SMALLEST_ERROR)
    return np.asarray((_SMALLEST_ERROR / errors[:, None]) ** robustness)


def _starts(count: int) -> Floats:
    """Shifts spread evenly on a circle."""
    shifts = _START_SHIFT * np.exp(2j * np.pi * (np.arange(count) + 0.25) / count) * (count > 1)
    return as_pairs(np.stack([np.ones(count), shifts], axis=1)).reshape(count, 4)

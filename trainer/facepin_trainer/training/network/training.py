"""Trains a start network: the shape, which points are hidden, and how far off it expects to be."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from facepin.model.arrays import Model, Network
from facepin.threads import usable_cpus
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.augment.data import TrainingData
from facepin_trainer.settings import Settings
from facepin_trainer.training.checkpoint import NetworkRun
from facepin_trainer.training.network import batches
from facepin_trainer.training.network.module import StartNetwork
from facepin_trainer.training.network.optimise import DEVICE, load_weights, optimise

_BATCH = 256
_FINE_TUNING_RATE = 0.6
# Errors are in units of the shape's size.
_GOOD_ERROR, _ERROR_RANGE = 0.05, (0.008, 0.3)
_HIDDEN_POINT_WEIGHT = 0.4
_VISIBILITY_WEIGHT, _CONFIDENCE_WEIGHT = 0.04, 0.004


def train_network(
    model: Model, data: TrainingData, extra: CropCache | None, settings: Settings, run: NetworkRun
) -> Network:
    """`extra` images only help to learn features: their labels get an output layer of their own."""
    torch.set_num_threads(usable_cpus())
    torch.manual_seed(settings.seed)
    network = StartNetwork(model.mean_shape, run.width).to(DEVICE)
    if run.start:
        load_weights(network, run.start)
    difficulty = batches.FROM_AN_ANSWER if run.is_large else batches.FROM_ANY_BOX
    extras = round(_BATCH * settings.extra_share) if extra else 0
    sources = [
        (batches.ExampleSource(model, cache, data.mirror_order, settings, difficulty), count)
        for cache, count in ((data.training, _BATCH - extras), (extra, extras))
        if cache and count
    ]
    is_extra = (torch.arange(_BATCH, device=DEVICE) >= _BATCH - extras).float()

    def loss_at(step: int) -> Tensor:
        rng = np.random.default_rng([settings.seed, 6, run.width, step])
        drawn = zip(*(source.draw(rng, count) for source, count in sources), strict=True)
        crops, *labels = (torch.from_numpy(np.concatenate(part)).to(DEVICE) for part in drawn)
        return _loss(
            network(crops.contiguous(memory_format=torch.channels_last), is_extra), *labels
        )

    steps = -(-run.samples // _BATCH)
    optimise(network, loss_at, steps, run.checkpoint, _FINE_TUNING_RATE if run.start else 1)
    rng = np.random.default_rng([settings.seed, 7])
    layers = network.quantised(sources[0][0].draw(rng, 4 * _BATCH).crops)
    return Network(batches.CROP_SIZE, batches.CROP_SPAN, layers)


def _loss(outputs: Tensor, truth: Tensor, hidden: Tensor, is_findable: Tensor) -> Tensor:
    points = truth.shape[1]
    shapes, visible, is_good, log_error = outputs.split([2 * points, points, 1, 1], dim=1)
    shapes = shapes.reshape(truth.shape)
    present = ~truth[..., 0].isnan()
    truth = torch.where(present[..., None], truth, shapes.detach())
    # Relative to each shape's size, so that loose boxes count fully.
    sizes = (truth.amax(dim=1) - truth.amin(dim=1)).norm(dim=1) / 2**0.5
    distances = ((shapes - truth).square().sum(dim=2) + 1e-8).sqrt()
    weights = present * (1 - (1 - _HIDDEN_POINT_WEIGHT) * hidden.nan_to_num())
    errors = (distances * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=0.1)
    errors = errors / sizes.clamp(min=0.1)
    # A box far off the object only has to lead the next try the right way.
    shape_loss = (0.1 * torch.log1p(errors / 0.1) * is_findable).mean()

    is_known = ~hidden.isnan() & is_findable[:, None]
    visibility_loss = cross_entropy(visible, 1 - hidden.nan_to_num(), is_known.float())
    errors = torch.where(is_findable, errors.detach(), 1).clamp(*_ERROR_RANGE)
    confidence_loss = cross_entropy(is_good[:, 0], (errors < _GOOD_ERROR).float())
    confidence_loss += (log_error[:, 0] - (errors / _GOOD_ERROR).log()).abs().mean()
    return shape_loss + _VISIBILITY_WEIGHT * visibility_loss + _CONFIDENCE_WEIGHT * confidence_loss

"""Trains a start network, which predicts the shape that the trees start from."""

import numpy as np
import torch
from torch import Tensor

from facepin.model.arrays import Model
from facepin.model.network import Network
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.augment.data import TrainingData
from facepin_trainer.settings import Settings
from facepin_trainer.training.checkpoint import NetworkRun
from facepin_trainer.training.network import batches
from facepin_trainer.training.network.convnet import ConvNet, LayerSize, zero_linear
from facepin_trainer.training.network.optimise import DEVICE, as_tensor, optimise
from facepin_trainer.training.network.targets import start_targets

_BATCH = 256
_FINE_TUNING_RATE = 0.6
_SHAPE_SCALE = 0.1  # The typical distance of a point from the mean shape, in box sides.


def _layer_sizes(width: int) -> list[LayerSize]:
    """Seven layers, which take a crop of 64 pixels down to one cell."""
    halving = [(3, 2, 1, 2 * width), (3, 1, 1, 2 * width), (3, 2, 1, 4 * width)]
    last = [(3, 1, 1, 4 * width), (3, 2, 1, 4 * width), (2, 1, 0, 8 * width)]
    return [(6, 4, 1, 32 if width >= 32 else min(width, 16)), *halving, *last]


def train_network(
    model: Model, data: TrainingData, extra: CropCache | None, settings: Settings, run: NetworkRun
) -> Network:
    """Trains on `data`. The `extra` images only help to learn features."""
    torch.manual_seed(settings.seed)
    targets = start_targets(model)
    network = ConvNet(
        _layer_sizes(run.width), [target.output for target in targets], batches.CROP,
        initial={"shape": model.mean_shape}, scales={"shape": _SHAPE_SCALE},
    )  # fmt: skip
    # The extra images' labels may follow another convention. This head learns the difference for
    # those images, so that the main head does not have to. It is left out of the finished model.
    network.extra_head = zero_linear(network.head.in_features, model.mean_shape.size)
    difficulty = batches.FROM_A_FIT if run.is_large else batches.FROM_ANY_BOX
    extras = round(_BATCH * settings.extra_share) if extra else 0
    sources = [
        (batches.ExampleSource(model, cache, data.mirror_order, settings, difficulty), count)
        for cache, count in ((data.training, _BATCH - extras), (extra, extras))
        if cache and count
    ]
    is_extra = (torch.arange(_BATCH, device=DEVICE) >= _BATCH - extras)[:, None, None]

    def loss_at(step: int) -> Tensor:
        rng = np.random.default_rng([settings.seed, 6, run.width, step])
        drawn = zip(*(source.draw(rng, count) for source, count in sources), strict=True)
        examples = batches.Examples(*map(np.concatenate, drawn))
        labels = {target.output.name: as_tensor(target.label(examples)) for target in targets}
        features = network.features(as_tensor(examples.crops))
        predicted, difference = network.predict(features), network.extra_head(features).float()
        predicted["shape"] = predicted["shape"] + is_extra * _SHAPE_SCALE * difference.view(
            _BATCH, -1, 2
        )
        return sum(target.weight * target.loss(predicted, labels) for target in targets)

    steps, rate = -(-run.samples // _BATCH), _FINE_TUNING_RATE if run.start else 1
    optimise(network, loss_at, steps, run.checkpoint, run.start, rate)
    typical = sources[0][0].draw(np.random.default_rng([settings.seed, 7]), 4 * _BATCH)
    return network.quantised(as_tensor(typical.crops))

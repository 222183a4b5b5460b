"""Trains the detector's two networks."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from facepin.detection.two_stage import PROPOSAL_OUTPUTS, REFINEMENT_OUTPUTS
from facepin.geometry import Array
from facepin.model.network import Network, Output
from facepin_trainer.bundled.detector.examples import Examples
from facepin_trainer.training.network.convnet import ConvNet, LayerSize, as_array
from facepin_trainer.training.network.optimise import as_tensor, optimise

_PROPOSER = (
    (4, 4, 0, 16),
    (3, 2, 1, 32),
    (3, 1, 1, 32),
    (3, 2, 1, 64),
    (3, 1, 1, 64),
    (1, 1, 0, 64),
)
_REFINER = (
    (6, 4, 1, 32),
    (3, 1, 1, 32),
    (3, 2, 1, 64),
    (3, 1, 1, 64),
    (3, 1, 1, 64),
    (3, 2, 1, 96),
    (3, 1, 1, 96),
    (3, 1, 0, 128),
)
_CANVASES, _CROPS = 96, 256  # The batch sizes of the two networks.
_STEPS_BETWEEN_WEIGHINGS = 20
_GEOMETRY_SCALE = 0.15  # The typical spread of every output but the logit.


class RoundConfig(NamedTuple):
    """One network's part of one round of training."""

    samples: int
    seed: int
    folder: Path
    """Receives the network's checkpoint."""
    previous: Path | None
    """The folder of the round before, whose weights this round starts from."""


def train_proposer(examples: Examples, config: RoundConfig) -> Network:
    network = make_network(_PROPOSER, PROPOSAL_OUTPUTS, config.seed, standardise=False)
    typical = examples.for_proposer(np.random.default_rng(config.seed), _CANVASES)

    def loss_at(step: int) -> Tensor:
        batch = examples.for_proposer(np.random.default_rng([config.seed, 0, step]), _CANVASES)
        return _loss(network(as_tensor(batch.pictures)), batch.answers, geometry_weight=2)

    return _train(network, loss_at, "proposer.pt", config, typical.pictures)


def train_refiner(examples: Examples, config: RoundConfig) -> Network:
    network = make_network(_REFINER, REFINEMENT_OUTPUTS, config.seed, standardise=True)
    typical, _ = examples.for_refiner(np.random.default_rng(config.seed), _CROPS)

    def loss_at(step: int) -> Tensor:
        batch, negatives = examples.for_refiner(
            np.random.default_rng([config.seed, 1, step]), _CROPS
        )
        predicted = network(as_tensor(batch.pictures))
        # Negatives that the network still mistakes for faces are drawn more often from now on.
        seen, scores = negatives[negatives >= 0], as_array(predicted["logit"].sigmoid()).ravel()
        examples.negative_scores[seen] = (
            examples.negative_scores[seen] + scores[negatives >= 0]
        ) / 2
        if step % _STEPS_BETWEEN_WEIGHINGS == 0:
            examples.weigh_negatives()
        return _loss(predicted, batch.answers[:, None, None], geometry_weight=8)

    return _train(network, loss_at, "refiner.pt", config, typical.pictures)


def make_network(
    sizes: Sequence[LayerSize], outputs: Sequence[Output], seed: int, standardise: bool
) -> ConvNet:
    torch.manual_seed(seed)
    scales = {output.name: _GEOMETRY_SCALE for output in outputs if output.kind != "logit"}
    return ConvNet(sizes, outputs, standardise=standardise, scales=scales)


def _train(
    network: ConvNet,
    loss_at: Callable[[int], Tensor],
    file: str,
    config: RoundConfig,
    typical: Array,
) -> Network:
    start, steps = config.previous and config.previous / file, -(-config.samples // len(typical))
    optimise(network, loss_at, steps, config.folder / file, start)
    return network.quantised(as_tensor(typical))


def _loss(predicted: Mapping[str, Tensor], answers: Array, geometry_weight: float) -> Tensor:
    """The cross-entropy plus the geometry's mean absolute error, for each face in the batch."""
    labels = {name: as_tensor(answers[name].copy()) for name in predicted}
    is_face = labels.pop("logit")
    entropy = nn.functional.binary_cross_entropy_with_logits(
        predicted["logit"], is_face.nan_to_num(), (~is_face.isnan()).float(), reduction="sum"
    )
    errors = sum(
        ((predicted[name] - truth.nan_to_num()).abs() * ~truth.isnan()).sum()
        for name, truth in labels.items()
    )
    values = sum(truth.numel() for truth in labels.values()) / is_face.numel()
    return (entropy + geometry_weight * errors / values) / is_face.nansum().clamp(min=1)

"""The detector's two networks in PyTorch, and their training."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from facepin.detection.two_stage import BLANK, PROPOSAL_OUTPUTS, REFINEMENT_OUTPUTS
from facepin.geometry import Array, Pixels
from facepin.threads import usable_cpus
from facepin_trainer.bundled.detector import graphs
from facepin_trainer.bundled.detector.examples import Batch, Examples
from facepin_trainer.training.network.layers import LayerSize, as_array, stack
from facepin_trainer.training.network.optimise import DEVICE, load_weights, optimise
from facepin_trainer.training.network.quantise import Convolution, Head

# Few, wide layers on coarse maps: onnxruntime's time goes with the cells more than the weights.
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
_CANVASES, _CROPS = 96, 256  # in a batch
_STEPS_BETWEEN_WEIGHINGS = 20
_GEOMETRY_SCALE = 0.15  # of the heads' outputs, so that all learn at one rate


class Lesson(NamedTuple):
    """One network's part of one round of training."""

    samples: int
    seed: int
    checkpoint: Path
    start: Path | None
    """The checkpoint of the round before."""


class _Network(nn.Module):  # type: ignore[misc]
    """Convolutions, and a linear head on each cell of the last."""

    def __init__(self, sizes: Sequence[LayerSize], outputs: int) -> None:
        super().__init__()
        self.layers, self.head = stack(sizes), nn.Linear(sizes[-1][3], outputs)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("scales", torch.tensor([1] + [_GEOMETRY_SCALE] * (outputs - 1)))

    def forward(self, pictures: Tensor) -> Tensor:
        """(pictures, rows, columns, outputs)."""
        maps = self.layers(pictures[..., None].permute(0, 3, 1, 2))
        with torch.autocast(DEVICE, enabled=False):
            return self.head(maps.permute(0, 2, 3, 1).float()) * self.scales

    def folded(self) -> tuple[list[Convolution], Head]:
        head = self.head.weight * self.scales[:, None], self.head.bias * self.scales
        return [layer.folded() for layer in self.layers], Head(*map(as_array, head))


def train_proposer(examples: Examples, lesson: Lesson) -> Array:
    """Returns the bytes of its ONNX graph."""
    network = _network(_PROPOSER, PROPOSAL_OUTPUTS, lesson)

    def loss_at(step: int) -> Tensor:
        batch = examples.for_proposer(np.random.default_rng([lesson.seed, 0, step]), _CANVASES)
        answers = network((_tensor(batch.pictures) - BLANK) / graphs.GREY_UNIT)
        return _loss(answers, batch, geometry_weight=2)

    optimise(network, loss_at, -(-lesson.samples // _CANVASES), lesson.checkpoint)
    typical = examples.for_proposer(np.random.default_rng(lesson.seed), _CANVASES).pictures
    return graphs.proposer_graph(*network.folded(), typical)


def train_refiner(examples: Examples, lesson: Lesson) -> Array:
    """Returns the bytes of its ONNX graph."""
    network = _network(_REFINER, REFINEMENT_OUTPUTS, lesson)

    def loss_at(step: int) -> Tensor:
        rng = np.random.default_rng([lesson.seed, 1, step])
        batch, mistakes = examples.for_refiner(rng, _CROPS)
        answers = network(_standardised(batch.pictures)).flatten(1)
        seen, scores = mistakes[mistakes >= 0], as_array(answers[:, 0].sigmoid())[mistakes >= 0]
        examples.mistake_scores[seen] = (examples.mistake_scores[seen] + scores) / 2
        if step % _STEPS_BETWEEN_WEIGHINGS == 0:
            examples.weigh_mistakes()
        return _loss(answers, batch, geometry_weight=8)

    optimise(network, loss_at, -(-lesson.samples // _CROPS), lesson.checkpoint)
    typical = examples.for_refiner(np.random.default_rng(lesson.seed), _CROPS)[0].pictures
    return graphs.refiner_graph(*network.folded(), as_array(_standardised(typical)))


def _network(sizes: Sequence[LayerSize], outputs: int, lesson: Lesson) -> _Network:
    torch.set_num_threads(usable_cpus())
    torch.manual_seed(lesson.seed)
    network: _Network = _Network(sizes, outputs).to(DEVICE)
    if lesson.start:
        load_weights(network, lesson.start)
    return network


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(array).to(DEVICE).float()


def _standardised(crops: Pixels) -> Tensor:
    greys = _tensor(crops)
    return nn.functional.layer_norm(greys, greys.shape[1:], eps=graphs.NOISE_VARIANCE)


def _loss(answers: Tensor, batch: Batch, geometry_weight: float) -> Tensor:
    """For each face in the batch: the cross-entropy, plus the geometry's mean absolute error."""
    truth = _tensor(batch.answers)
    known, truth = ~truth.isnan(), truth.nan_to_num()
    entropy = nn.functional.binary_cross_entropy_with_logits(
        answers[..., 0], truth[..., 0], known[..., 0].float(), reduction="sum"
    )
    errors = ((answers - truth).abs() * known)[..., 1:].mean(dim=-1).sum()
    return (entropy + geometry_weight * errors) / truth[..., 0].sum().clamp(min=1)

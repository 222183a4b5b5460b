"""What a start network learns. Each target is a named output, with its label and its loss."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from facepin.geometry import Array
from facepin.model.arrays import Model, start_outputs
from facepin.model.network import Output
from facepin_trainer.training.network.batches import Examples

Named = Mapping[str, Tensor]
_GOOD_ERROR, _ERROR_RANGE = 0.05, (0.008, 0.3)  # These are shares of the shape's size.
_HIDDEN_POINT_WEIGHT = 0.4


class Target(NamedTuple):
    output: Output
    label: Callable[[Examples], Array]
    """Gives a row for each example."""
    loss: Callable[[Named, Named], Tensor]
    """Takes all the predictions and all the labels, each by its output's name."""
    weight: float = 1.0


def start_targets(model: Model) -> list[Target]:
    outputs = start_outputs(len(model.mean_shape), model.card.mirror_pairs)
    return [
        Target(outputs["shape"], lambda examples: examples.shapes, _shape_loss),
        Target(outputs["visible"], _visible_label, _visibility_loss, 0.04),
        # These two depend on the network's own error, so their label only says if it can succeed.
        Target(outputs["is_good"], lambda examples: examples.is_findable, _is_good_loss, 0.004),
        Target(outputs["log_error"], lambda examples: examples.is_findable, _error_loss, 0.004),
    ]


def _visible_label(examples: Examples) -> Array:
    return np.where(examples.is_findable[:, None], 1 - examples.hidden, np.nan)


def _shape_errors(predicted: Named, labels: Named) -> Tensor:
    """Each shape's mean error relative to its size, so that loose boxes count fully."""
    shapes, is_labelled = predicted["shape"], ~labels["shape"][..., 0].isnan()
    truth = torch.where(is_labelled[..., None], labels["shape"], shapes.detach())
    sizes = (truth.amax(dim=1) - truth.amin(dim=1)).norm(dim=1) / 2**0.5
    distances = ((shapes - truth).square().sum(dim=2) + 1e-8).sqrt()
    weights = is_labelled * (
        _HIDDEN_POINT_WEIGHT + (1 - _HIDDEN_POINT_WEIGHT) * labels["visible"].nan_to_num(1)
    )
    errors = (distances * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=0.1)
    return errors / sizes.clamp(min=0.1)


def _shape_loss(predicted: Named, labels: Named) -> Tensor:
    # The logarithm softens large errors. From a box far off the object, the prediction only has to
    # lead a retry in the right direction.
    return (0.1 * torch.log1p(_shape_errors(predicted, labels) / 0.1) * labels["is_good"]).mean()


def _visibility_loss(predicted: Named, labels: Named) -> Tensor:
    truth = labels["visible"]
    return cross_entropy(predicted["visible"], truth.nan_to_num(), (~truth.isnan()).float())


@torch.no_grad()  # type: ignore[untyped-decorator]
def _relative_errors(predicted: Named, labels: Named) -> Tensor:
    """Each shape's error, in units of the largest error that still counts as good."""
    errors = torch.where(labels["is_good"] > 0, _shape_errors(predicted, labels), 1)
    return errors.clamp(*_ERROR_RANGE) / _GOOD_ERROR


def _is_good_loss(predicted: Named, labels: Named) -> Tensor:
    return cross_entropy(predicted["is_good"], (_relative_errors(predicted, labels) < 1).float())


def _error_loss(predicted: Named, labels: Named) -> Tensor:
    return (predicted["log_error"] - _relative_errors(predicted, labels).log()).abs().mean()

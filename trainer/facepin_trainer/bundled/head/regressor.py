"""Fitting the head regressor: three dense layers, from normalised landmarks to pose and shape."""

import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from facepin.derived import kernels
from facepin.geometry import Array
from facepin_trainer.bundled.head.views import Head, random_views
from facepin_trainer.training.network.optimise import DEVICE, optimise

_WIDTH, _BATCH = 96, 512
_VIEWS_AT_A_TIME, _STEPS_ON_THEM = 25_600, 200
_RATE = 0.5
_MILLIMETRES = 10  # An error of this size in a point counts as much as one of a radian.


def train_regressor(head: Head, steps: int, seed: int) -> dict[str, Array]:
    """The three layers, each inputs + 1 by outputs, after `steps` batches of views."""
    random = np.random.default_rng(seed)
    features, outputs = random_views(head, _VIEWS_AT_A_TIME, random)
    # Pose swamps the finer shape in the raw coordinates, so the inputs are half whitened.
    variances, directions = np.linalg.eigh(np.cov(features.T))
    whitening = directions / (variances.clip(0) + 1e-3) ** 0.25
    centre, mean = features.mean(axis=0), outputs.mean(axis=0)
    units = np.where(np.arange(kernels.OUTPUTS) < kernels.SHAPE, 1, _MILLIMETRES)
    # The axes, the widths and the shape each count alike.
    weights = _tensor(np.repeat([1 / 6, 1 / 3, 1 / 204], [6, 3, 204]))

    network = torch.nn.ParameterDict()
    for layer, shape in enumerate([(136, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, kernels.OUTPUTS)]):
        network[f"{layer}_matrix"] = _tensor(random.normal(0, 0.5 / shape[0] ** 0.5, shape))
        network[f"{layer}_bias"] = _tensor(np.zeros(shape[1]))

    @lru_cache(maxsize=1)
    def views(_: int) -> tuple[Any, Any]:
        features, outputs = random_views(head, _VIEWS_AT_A_TIME, random)
        return _tensor((features - centre) @ whitening), _tensor((outputs - mean) / units)

    # Half precision would round angles by a degree.
    @torch.autocast(DEVICE, enabled=False)  # type: ignore[untyped-decorator]
    def loss_at(step: int) -> Any:
        inputs, wanted = views(step // _STEPS_ON_THEM)
        batch = random.integers(_VIEWS_AT_A_TIME, size=_BATCH)
        values = inputs[batch]
        for layer in range(3):
            values = values.relu() if layer else values
            values = values @ network[f"{layer}_matrix"] + network[f"{layer}_bias"]
        errors = torch.nn.functional.smooth_l1_loss(
            values, wanted[batch], reduction="none", beta=0.1
        )
        return (errors @ weights).mean()

    with tempfile.TemporaryDirectory() as folder:  # A run is too short to be worth resuming.
        optimise(network, loss_at, steps, Path(folder, "checkpoint"), rate=_RATE)
    learnt = {name: value.detach().cpu().numpy() for name, value in network.items()}
    first, second, third = (
        np.vstack([learnt[f"{at}_matrix"], learnt[f"{at}_bias"]]) for at in range(3)
    )
    first[:-1] = whitening @ first[:-1]
    first[-1] -= centre @ first[:-1]
    third *= units
    third[-1] += mean
    return {"1": first, "2": second, "3": third}


def _tensor(values: Array) -> Any:
    return torch.as_tensor(values, dtype=torch.float32, device=DEVICE)

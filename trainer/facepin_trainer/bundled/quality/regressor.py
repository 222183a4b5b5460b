"""Fitting the quality regressor: three dense layers, from a face's features to its faults."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from facepin.derived.quality import USUAL_BRIGHTNESS
from facepin.io.atomic import write_atomically
from facepin_trainer.training.network.optimise import DEVICE, as_tensor, optimise

CREDIT = (
    "Learnt from FairFace (Kärkkäinen and Joo) and the Face Research Lab's London Set (DeBruine "
    "and Jones), both CC BY 4.0, and from public-domain portraits of members of the US Congress."
)
_WIDTHS, _BATCH, _RATE = (96, 64, 4), 512, 0.5
_OWN_NOISE = 1.5  # The grain that a photo is taken to have had, in grey levels.
_LOSS_WEIGHTS = 2.0, 1.0, 1.0, 3.0
_RACE_WEIGHT = 10.0


def train_regressor(examples: Path, steps: int, out: Path) -> None:
    """Writes the layers that `facepin.derived.quality.estimate` runs."""
    records, random = np.load(examples), np.random.default_rng(0)
    features = records["features"].astype(np.float32)
    # The features are strongly correlated, and the faults show in their differences.
    variances, directions = np.linalg.eigh(np.cov(features.T))
    whitening = (directions / (variances.clip(0) + 3e-3) ** 0.4).astype(np.float32)
    centre = features.mean(axis=0)
    spoiled, unspoiled = (
        as_tensor((records[name] - centre) @ whitening) for name in ("features", "unspoiled")
    )
    own_blur, blur = as_tensor(records["own_blur"].copy()), as_tensor(records["blur"].copy())
    noise, brightness = np.hypot(records["noise"], _OWN_NOISE), records["gain"] * USUAL_BRIGHTNESS
    others = as_tensor(np.column_stack([np.log(noise), np.log(brightness), records["glare"]]))
    races = as_tensor(records["race"][:, None] == np.arange(records["race"].max() + 1))
    weights = as_tensor(np.array(_LOSS_WEIGHTS))

    network = torch.nn.ParameterDict()
    for layer, shape in enumerate(zip((len(centre), *_WIDTHS), _WIDTHS, strict=False)):
        network[f"{layer}_matrix"] = as_tensor(random.normal(0, 0.5 / shape[0] ** 0.5, shape))
        network[f"{layer}_bias"] = as_tensor(np.zeros(shape[1]))
    network["2_bias"] = as_tensor(np.array([-4.0, 1.0, 0.0, 0.0]))

    def run(values: Any) -> Any:
        for layer in range(len(_WIDTHS)):
            values = values.relu() if layer else values
            values = values @ network[f"{layer}_matrix"] + network[f"{layer}_bias"]
        return values

    @torch.autocast(DEVICE, enabled=False)  # type: ignore[untyped-decorator]
    def loss_at(step: int) -> Any:
        # At first only the sharp photos teach blur. Then the network estimates the others' own
        # blur, once: estimates that kept feeding on themselves would grow without bound.
        if step == steps // 3:
            own_blur.copy_(own_blur.where(own_blur > 0, run(unspoiled)[:, 0].exp().detach()))
        batch = random.integers(len(records), size=_BATCH)
        wanted = torch.column_stack([own_blur[batch].hypot(blur[batch]).log(), others[batch]])
        outputs = run(spoiled[batch])
        errors = outputs - wanted.where(wanted.isfinite(), outputs.detach())
        losses = torch.nn.functional.smooth_l1_loss(errors, 0 * errors, reduction="none", beta=0.2)
        # Dark skin is easily taken for poor light, and light skin for glare. So each race's mean
        # error in those two must be 0.
        bias = races[batch].T @ errors[:, 2:] / (races[batch].sum(0)[:, None] + 1)
        return (losses @ weights).mean() + _RACE_WEIGHT * bias.square().sum() / (len(bias) or 1)

    with tempfile.TemporaryDirectory() as folder:  # A run is too short to be worth resuming.
        optimise(network, loss_at, steps, Path(folder, "checkpoint"), rate=_RATE)
    learnt = {name: value.detach().cpu().numpy() for name, value in network.items()}
    learnt["0_matrix"] = whitening @ learnt["0_matrix"]
    learnt["0_bias"] -= centre @ learnt["0_matrix"]
    write_atomically(out, safetensors.numpy.save(learnt, {"attribution": CREDIT}))

"""Grades a new model against always predicting the mean shape, and suggests how to improve it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facepin.aligner import Aligner
from facepin.errors import OptionError
from facepin.geometry import as_complex, as_pairs
from facepin.model.arrays import Model
from facepin_trainer.augment.crop_cache import box_frames
from facepin_trainer.datasets import Dataset
from facepin_trainer.evaluation.evaluate import evaluate
from facepin_trainer.evaluation.metrics import Summary

# The highest error for each grade, as a fraction of the error of predicting the mean shape.
_GOOD, _FAIR = 0.4, 0.7
_ALWAYS_POOR = 0.15  # A normalised error above this is poor, however badly the mean shape does.
_FEW_IMAGES, _FEW_HELD_OUT = 200, 10


class Verdict(NamedTuple):
    text: str
    summaries: dict[str, Summary]
    """The model's errors on the held-out images, by normaliser."""


def verdict_on(model: Model, dataset: Dataset, held_out: Dataset | None) -> Verdict:
    if held_out is None:
        return Verdict("No images were held out, so the model's error is unknown.", {})
    centres, sides = box_frames(dataset)
    mean = np.nanmean((as_complex(dataset.shapes()) - centres[:, None]) / sides[:, None], axis=0)
    # A model needs at least one stage. One whose basis is zero leaves the mean shape unchanged.
    no_update = replace(model.stages[0], basis=np.zeros_like(model.stages[0].basis))
    guessing = Model(model.card, as_pairs(mean), (no_update,))
    try:
        trained, guessed = evaluate(
            [Aligner(each, commercial_only=False) for each in (model, guessing)], held_out
        ).results
    except OptionError as error:
        return Verdict(f"The model's error is unknown: {error}.", {})
    normaliser, summary = next(iter(trained.summaries.items()))
    baseline = guessed.summaries[normaliser].mean
    share = summary.mean / max(baseline, 1e-9)
    if share > _FAIR or summary.mean > _ALWAYS_POOR:
        grade = "poor"
    else:
        grade = "fair" if share > _GOOD else "good"
    lines = [
        f"Verdict: {grade}. On {summary.count} held-out images the points are off by "
        f"{trained.mean_pixels:.1f} px, or {summary.mean:.2%} ({normaliser}). Guessing the mean "
        f"shape is off by {guessed.mean_pixels:.1f} px, or {baseline:.2%}."
    ]
    if summary.count < _FEW_HELD_OUT:
        lines.append("So few images give only a rough figure.")
    if grade != "good":
        lines += ["To improve it:", *(f"- {step}" for step in _advice(model, dataset, summary))]
    return Verdict("\n".join(lines), trained.summaries)


def _advice(model: Model, dataset: Dataset, summary: Summary) -> list[str]:
    steps = [
        "Look at the worst images, and their labels, with `facepin-trainer evaluate --report`."
    ]
    can_search = not (model.retries or model.has_face_scheme) and len(model.mean_shape) > 1
    if can_search and summary.failure_rate > 0:
        steps.append("Some fits miss the object: let the model search for it, with --search.")
    if len(dataset.samples) < _FEW_IMAGES:
        steps.append("Label more images, most of all ones like those that fail.")
    elif model.network is None:
        steps.append("Start from a network, with --preset network.")
    if dataset.whole_image:
        steps.append("If the object is small in its image, give it a box.")
    return steps

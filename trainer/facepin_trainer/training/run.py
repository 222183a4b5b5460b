"""A training run, from a data set to a finished model."""

import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from facepin.aligner import Aligner
from facepin.errors import MissingExtraError, OptionError
from facepin.model.arrays import MAX_PROBES, Model
from facepin.model.bundled import SUFFIX
from facepin.model.card import ModelCard
from facepin.model.container import is_model_file
from facepin.model.file import write_model
from facepin_trainer.augment.corpus import read_corpus
from facepin_trainer.augment.crop_cache import CropCache, extent_of
from facepin_trainer.augment.data import TrainingData
from facepin_trainer.checks.mirroring import infer_mirror_pairs
from facepin_trainer.datasets import Dataset
from facepin_trainer.evaluation import metrics
from facepin_trainer.evaluation.evaluate import evaluate
from facepin_trainer.settings import Settings
from facepin_trainer.training.checkpoint import Checkpoint
from facepin_trainer.training.confidence import add_point_scores, add_scores
from facepin_trainer.training.loop import first_stages, grow_cascade
from facepin_trainer.training.memory import estimate_bytes, require_memory
from facepin_trainer.training.pupils import add_pupils
from facepin_trainer.training.search import face_retries
from facepin_trainer.training.sources import TrainingSources
from facepin_trainer.training.validation import Validator
from facepin_trainer.training.verdict import verdict_on

# Trees after a network look only nearby, so less of a photo has to be decoded.
_NETWORK_REACH = 0.3
_LONGEST_REACH = 9.0


def train(
    sources: TrainingSources,
    settings: Settings,
    out: Path,
    card_fields: dict[str, object] | None = None,
    *,
    test: Dataset | None = None,
    start_from: Path | None = None,
    keep_checkpoint: bool = False,
) -> Model:
    """Trains a model and writes it to `out`, resuming an interrupted run of the same.

    `card_fields` are the parts of the card that only the user knows. `test` is only measured at
    the end, for the card. `start_from` is a checkpoint folder that `keep_checkpoint` left.
    """
    pairs = infer_mirror_pairs(sources.dataset) if sources.dataset else sources.labels.mirror_pairs
    _require_feasible(sources, test, settings, out)
    # The work is spread over the cores already, and sums must not depend on their number.
    with threadpool_limits(1, "blas"):
        data, extra, held_out, search = sources.load(settings, pairs)
        trained, held = len(data.training.shapes), len(data.held_out.shapes) if data.held_out else 0
        _say(f"Training on {trained} images, with {held} held out.")
        if search:
            _say(f"The object roams, so the model will search from {len(search.starts)} starts.")
        card = _blank_card(sources.labels, trained + held, settings, pairs or [], card_fields or {})
        caches = [cache for cache in (data.training, data.unseen, extra) if cache]
        checkpoint = Checkpoint(
            out.with_name(f"{out.name}.checkpoint"), caches, settings, start_from
        )
        model = checkpoint.load()
        if model:
            _say(f"Resuming after stage {len(model.stages)}.")
        else:
            model = _before_the_trees(card, data, extra, settings, checkpoint)
        validator = Validator(data, settings)
        model = _grow(model, data, settings, validator, checkpoint)
        _say("Learning to score fits.")
        retries = search or (
            face_retries(settings) if model.network and data.has_face_scheme else None
        )
        model = replace(add_scores(model, data, settings, retries), card=card)
        if settings.point_judge_trees:
            # Only a corpus says which points are covered.
            marked = (
                replace(data, training=extra, held_out=None) if sources.corpora and extra else data
            )
            model = add_point_scores(model, marked, settings)
        if sources.corpora:
            model = add_pupils(model, extra or data.training, settings)
        if data.held_out and not search:
            summary = metrics.summarise(validator.errors(model))
            model = _with_errors(model, "validation", {validator.normaliser: summary})
    # Written before it is tested, so that a fault in the test data cannot cost the model.
    write_model(model, out)
    if sources.dataset:
        verdict = verdict_on(model, sources.dataset, held_out)
        if search and verdict.summaries:  # Only whole images show how well a search does.
            model = _with_errors(model, "validation", verdict.summaries)
            write_model(model, out)
        _say(verdict.text)
    if test:
        _say(f"Saved {out}; measuring it on the test data.")
        model = _with_errors(
            model,
            "test",
            evaluate([Aligner(model, commercial_only=False)], test).results[0].summaries,
        )
        write_model(model, out)
    if not keep_checkpoint:
        checkpoint.remove()
    return model


def _before_the_trees(
    card: ModelCard,
    data: TrainingData,
    extra: CropCache | None,
    settings: Settings,
    checkpoint: Checkpoint,
) -> Model:
    """A model that only starts: from the mean shape, or from its networks."""
    model = _reaching_the_points(
        Model(card, data.mean_shape(), (), tight_box=data.tight_box()), data
    )
    if checkpoint.network is None:
        return model
    from facepin_trainer.training.network.training import train_network

    large, network = (
        train_network(model, data, extra, settings, run) if run else None
        for run in (checkpoint.large_network, checkpoint.network)
    )
    model = replace(model, network=network, large_network=large, reach=_NETWORK_REACH)
    return _reaching_the_points(model, data)


def _reaching_the_points(model: Model, data: TrainingData) -> Model:
    """Training's boxes are squares, and the ends of a long object lie far outside them."""
    if data.has_face_scheme:
        return model
    needed = min(extent_of(data.training.shapes) - 0.5, _LONGEST_REACH)
    return replace(model, reach=max(model.reach, needed))


def _grow(
    model: Model,
    data: TrainingData,
    settings: Settings,
    validator: Validator,
    checkpoint: Checkpoint,
) -> Model:
    """Adds stages while they help, and returns the model up to its best one."""
    done = len(model.stages)
    errors = [validator.mean_error(first_stages(model, count)) for count in range(1, done + 1)]
    stops_early = settings.patience and data.held_out
    kind = f"{'validation' if data.held_out else 'training'} error ({validator.normaliser})"
    stages, began = grow_cascade(model, data, settings), time.monotonic()
    with tqdm(
        desc="stages", total=settings.stages, initial=done, unit="stage", disable=None
    ) as progress:
        while len(errors) < settings.stages:
            if stops_early and errors and len(errors) - np.argmin(errors) > settings.patience:
                break
            model = next(stages)
            checkpoint.save(model)
            errors.append(validator.mean_error(model))
            progress.update()
            pace = (time.monotonic() - began) / (len(errors) - done)
            left = tqdm.format_interval(pace * (settings.stages - len(errors)))
            _say(f"stage {len(errors)} of {settings.stages}: {kind} {errors[-1]:.2%}, {left} left")
    return first_stages(model, int(np.argmin(errors)) + 1) if stops_early else model


def _require_feasible(
    sources: TrainingSources, test: Dataset | None, settings: Settings, out: Path
) -> None:
    dataset, extra = sources.labels, sources.extra
    if out.is_dir() or not out.parent.is_dir():
        raise OptionError(f"cannot write {out}: it must name a file in a folder that exists")
    if out.suffix != SUFFIX and out.exists() and out.stat().st_size and not is_model_file(out):
        raise OptionError(f"{out} exists and is not a model, so it will not be replaced")
    if settings.network_samples and not find_spec("torch"):
        raise MissingExtraError("training a start network", "network")
    if extra and not settings.network_samples:
        raise OptionError("extra data is only for a start network: use --preset network")
    if extra and len(extra.point_names) != len(dataset.point_names):
        raise OptionError("the extra data must have the same points as the training data")
    points = len(dataset.point_names)
    if test and len(test.point_names) != points:
        raise OptionError("the test data must have the same points as the training data")
    if settings.group_count(points) * settings.probes > MAX_PROBES:
        raise OptionError(f"a stage can have {MAX_PROBES} probes: lower --groups or --probes")
    images = len(dataset.samples) + (len(extra.samples) if extra else 0)
    pictures = sum(len(read_corpus(folder)) for folder in sources.corpora)
    needed = estimate_bytes(settings, images, points, pictures)
    require_memory(needed)
    _say(f"This needs at most about {needed / 1e9:.1f} GB of memory.")


def _blank_card(
    dataset: Dataset,
    images: int,
    settings: Settings,
    pairs: list[tuple[int, int]],
    fields: dict[str, object],
) -> ModelCard:
    return ModelCard.model_validate(
        {
            "method": f"network+{settings.method}" if settings.network_samples else settings.method,
            "point_names": dataset.point_names,
            "mirror_pairs": pairs,
            "scheme": dataset.scheme.name if dataset.scheme else None,
            "whole_image": dataset.whole_image,
            "training_data": f"{images} labelled images",
            "settings": settings.model_dump(),
        }
        | fields
    )


def _with_errors(model: Model, data_name: str, summaries: Mapping[str, metrics.Summary]) -> Model:
    """The failure rate is by the first normaliser."""
    fractions = {name: summary.mean for name, summary in summaries.items()}
    fractions["failure rate"] = next(iter(summaries.values())).failure_rate
    figures = {f"{name} %": round(100 * fraction, 2) for name, fraction in fractions.items()}
    errors = model.card.errors | {data_name: figures}
    return replace(model, card=model.card.model_copy(update={"errors": errors}))


def _say(line: str) -> None:
    tqdm.write(line, file=sys.stderr)

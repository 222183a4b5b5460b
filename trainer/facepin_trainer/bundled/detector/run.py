"""Trains a detector in rounds of hard-negative mining. Each step is cached, so a run resumes."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from facepin.detection.search import POINT_NAMES
from facepin.detection.two_stage import DetectorHeader, TwoStage
from facepin.geometry import Array
from facepin.io.atomic import replacing
from facepin.model.card import ModelCard
from facepin_trainer.bundled.detector.examples import Examples, TrainingPool
from facepin_trainer.bundled.detector.mining import (
    SecondOpinion,
    label_crop,
    label_scene,
    mine_negatives,
)
from facepin_trainer.bundled.detector.networks import RoundConfig, train_proposer, train_refiner
from facepin_trainer.bundled.detector.regions import REGION, stored_pictures
from facepin_trainer.bundled.detector.settings import DetectorSettings
from facepin_trainer.bundled.detector.sources import Sources

_CROP_WEIGHT = 1.5  # Crops without labels are the hard faces, so they are sampled more often.


def train_detector(
    sources: Sources,
    settings: DetectorSettings,
    terms: dict[str, Any],
    work: Path,
    second_opinion: SecondOpinion | None,
) -> TwoStage:
    """`terms` are fields of its card. Rounds that label the scenes need a `second_opinion`.

    `work` gets a folder for the data and one for each round. Each is named by a hash of its
    inputs, so that a changed run reuses only what is still valid.
    """
    card = ModelCard(
        method="two-stage",
        point_names=POINT_NAMES,
        settings=settings.model_dump(mode="json"),
        **terms,
    )
    header = DetectorHeader(card=card, **settings.model_dump(exclude={"rounds", "seed"}))
    folder = _folder(work, "data", sources.digest())
    pictures = stored_pictures(_progress(sources.pictures(), "pictures"), folder)
    nothing = np.empty(0, REGION)
    pool = TrainingPool(pictures, sources.scenes, sources.labelled_faces(), *[nothing] * 3)

    detector, is_labelled = None, False
    for number, this_round in enumerate(settings.rounds, 1):
        seed, before = settings.seed + number, folder
        folder = _folder(work, f"round-{number}", (before.name, seed, this_round))
        if detector:
            if this_round.label and second_opinion:
                pool = _labelled(pool, sources, detector, second_opinion, before)
                is_labelled = True
            pool = _with_negatives(pool, detector, is_labelled, seed, before)
        start = before if detector else None
        proposer = train_proposer(
            Examples(pool), RoundConfig(this_round.proposer_samples, seed, folder, start)
        )
        refiner = train_refiner(
            Examples(pool), RoundConfig(this_round.refiner_samples, seed, folder, start)
        )
        detector = TwoStage(header, proposer, refiner)
    assert detector
    return detector


def _labelled(
    pool: TrainingPool,
    sources: Sources,
    detector: TwoStage,
    second_opinion: SecondOpinion,
    folder: Path,
) -> TrainingPool:
    def in_crops() -> Array:
        crops = _progress(sources.crops, "placing faces")
        return _joined(label_crop(detector, at, pool.pictures.picture(at)) for at in crops)

    def in_scenes() -> Array:
        scenes = _progress(sources.scenes, "labelling scenes")
        return _joined(
            label_scene(detector, at, sources.scene_in_colour(at), second_opinion) for at in scenes
        )

    crops = _cached(folder / "crops.npy", in_crops)
    crops["score"] = _CROP_WEIGHT
    annotations = _cached(folder / "annotations.npy", in_scenes)
    return replace(
        pool,
        portraits=np.concatenate([sources.labelled_faces(), crops]),
        scene_faces=annotations[annotations["score"] > 0],
        ignored=annotations[annotations["score"] == 0],
    )


def _with_negatives(
    pool: TrainingPool, detector: TwoStage, is_labelled: bool, seed: int, folder: Path
) -> TrainingPool:
    rng, annotations = np.random.default_rng(seed), np.append(pool.scene_faces, pool.ignored)

    def in_scene(index: int) -> Array:
        frames = annotations["frame"][annotations["picture"] == index] if is_labelled else None
        return mine_negatives(detector, index, pool.pictures.picture(index), frames, rng)

    def in_scenes() -> Array:
        return _joined(map(in_scene, _progress(pool.scenes, "finding negatives")))

    labels = hashlib.sha256(annotations.tobytes()).hexdigest()[:8]
    return replace(pool, negatives=_cached(folder / f"negatives-{labels}.npy", in_scenes))


def _cached(path: Path, make: Callable[[], Array]) -> Array:
    if not path.exists():
        made = make()
        with replacing(path) as draft:
            np.save(draft, made)
    return np.asarray(np.load(path))


def _folder(work: Path, name: str, inputs: object) -> Path:
    folder = work / f"{name}-{hashlib.sha256(str(inputs).encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, REGION), *parts])


def _progress(items: Iterable[Any], name: str) -> Iterable[Any]:
    yield from tqdm(items, name, mininterval=5)

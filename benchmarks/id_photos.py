"""How rightly and how evenly `quality.problems` judges ID photos."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from context import RunOptions
from facepin import Aligner, Detector, read_image
from facepin.geometry import Pixels
from facepin.pipeline.options import parse_options
from facepin.pipeline.pipeline import Pipeline
from facepin_trainer.bundled.rebuild.prepare import HELD_OUT
from inputs import read_csv
from report import Row, percent, table
from spoilers import SPOILERS, Sitting

Judge = Callable[..., dict[str, Any]]  # The result for an image's face; empty if none is found.

FRAMING = {"too_small", "cut_off"}
BY_RACE = ("too_dark", "eyes_shut", "eyes_covered", "mouth_open", "mouth_covered")
FAIRFACE_BOX = [30, 45, 194, 209]


def verdicts(run: RunOptions) -> Iterator[str]:
    pipeline = Pipeline([Aligner()], Detector())

    def judge(image: Pixels, **where: Any) -> dict[str, Any]:
        options = parse_options({"include": ["quality"], **(where or {"max_faces": 1})})
        return dict(next(iter(pipeline.align(image, options)["faces"]), {}))

    photos = sorted(set(run.data.glob("london/*.jpg")) - set(run.data.glob("london/composite*")))
    photos = run.some(photos[::5] if run.validation else photos[HELD_OUT])
    taiwanese = sorted(run.data.glob("expressions/taiwan*.neutral.*"))[:: 1 + run.validation]
    rows = [_good(judge, "Studio sitters", photos), _good(judge, "Taiwanese sitters", taiwanese)]
    method = """
        The studio sitters are held out from all training. Good photos are right if they have no
        problem but their size or framing. Each sitter is spoiled twice in each way, by
        benchmarks/spoilers.py, and the result is right if it names that problem. A face that is not
        found counts as wrong."""
    yield table("ID photos", [*rows, *_spoiled(judge, photos)], method)
    method = """
        The share of FairFace's frontal faces, those not called `turned`, with each problem. It
        includes the faces that really have it."""
    yield table("ID photos by race", list(_by_race(run, judge)), method)


def _row(photos: str, problem: str, is_right: list[bool]) -> Row:
    count = f"{len(is_right):,}"
    return {"Photos": photos, "Problem": problem, "Right, %": percent(is_right), "Of": count}


def _good(judge: Judge, name: str, paths: list[Path]) -> Row:
    faces = [judge(read_image(path).pixels) for path in paths]
    return _row(name, "None", [set(face["quality"]["problems"]) <= FRAMING for face in faces])


def _spoiled(judge: Judge, paths: list[Path]) -> Iterator[Row]:
    sittings = []
    for seed, path in enumerate(paths):
        photo = Image.open(path).convert("RGB")
        sittings.append(Sitting(photo, judge(np.asarray(photo))["landmarks"].astype(float), seed))
    for name, (problem, spoil) in SPOILERS.items():
        faces = [judge(np.asarray(spoil(sitting))) for sitting in sittings * 2]
        named = [bool(face) and problem in face["quality"]["problems"] for face in faces]
        yield _row(name, f"`{problem}`", named)


def _by_race(run: RunOptions, judge: Judge) -> Iterator[Row]:
    groups: dict[str, list[list[str]]] = {}
    for person in run.some(read_csv(run.fairface)):
        face = judge(read_image(run.fairface.parent / person["file"]).pixels, boxes=[FAIRFACE_BOX])
        if face["score"] >= 0.5 and "turned" not in face["quality"]["problems"]:
            groups.setdefault(person["race"], []).append(face["quality"]["problems"])
    for race, faces in sorted(groups.items()):
        shares = {f"`{name}`": percent([name in face for face in faces]) for name in BY_RACE}
        yield {"Race": race.replace("_", " "), **shares, "Of": str(len(faces))}

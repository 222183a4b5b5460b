"""Alignment from given boxes: each model's error, speed and robustness to a poor start."""

import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import contenders
from context import AVX2_PYTHON, MAIN_PYTHON, RunOptions
from facepin import Aligner, Detector, five_points, read_image
from facepin.geometry import Array
from facepin.model.bundled import DEFAULT_MODEL, bundled_names
from facepin.model.file import write_model
from facepin_trainer.evaluation import metrics
from facepin_trainer.importers import import_model
from inputs import FAILURE, YAWS, box_errors, by_yaw, detect_labelled, read_aflw, starts, yaws_of
from peers.dlib_peer import PUBLISHED
from peers.faces import Faces, read_faces
from race import RaceEntry, race
from report import mean, percent, table, times

NETWORK_MODELS = (DEFAULT_MODEL, "face68")
DLIB, IMPORTED = "dlib's model", "dlib's model, imported"
CONFIDENT_SCORE = 0.5


@contextmanager
def imported_dlib() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write_model(import_model(PUBLISHED), path := Path(folder, "dlib.facepin"))
        yield path


def entries(
    run: RunOptions, faces: Faces, dlib_boxes: Array, imported: Path
) -> dict[str, RaceEntry]:
    ours, dlibs = (starts(faces.images, boxes=boxes) for boxes in (faces.boxes, dlib_boxes))
    entrants = {}
    for name in dict.fromkeys([*NETWORK_MODELS, *bundled_names()]):
        entrants[name] = RaceEntry(partial(contenders.aligner, name), ours)
        if name in NETWORK_MODELS:
            best = partial(contenders.aligner, name, effort="best")
            entrants[f"{name}, effort=best"] = RaceEntry(best, ours)
    entrants[IMPORTED] = RaceEntry(partial(contenders.aligner, imported), dlibs)
    entrants[DLIB] = RaceEntry(partial(contenders.dlib_predictor, PUBLISHED), dlibs)
    if run.mediapipe:
        colours = [read_image(path, colour=True).pixels for path in faces.paths]
        for name, attention in (
            ("MediaPipe's mesh", False),
            ("MediaPipe's larger mesh, twice", True),
        ):
            load = partial(contenders.mediapipe_mesh, attention=attention)
            entrants[name] = RaceEntry(load, starts(colours, boxes=faces.boxes), run.mediapipe)
    return entrants


def to_dlib_boxes(boxes: Array) -> Array:
    """Converts tight boxes (N, 4) to the larger, higher squares that dlib's model expects.

    The shift and the size are medians over 300-W's training faces.
    """
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1, keepdims=True))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 - sides * (0, 0.106)
    return np.hstack([centres - 0.528 * sides, centres + 0.528 * sides])


def errors(run: RunOptions) -> Iterator[str]:
    (aflw, details), ibug = read_aflw(run), read_faces(run.ibug, choose=run.some)
    with imported_dlib() as imported:
        on_aflw = race(entries(run, aflw, to_dlib_boxes(aflw.boxes), imported))
        entrants = entries(run, ibug, ibug.boxes, imported)
    on_ibug = race({name: one for name, one in entrants.items() if name not in (DLIB, IMPORTED)})
    groups, rows = by_yaw(yaws_of(details)), []
    for name, outcome in on_aflw.items():
        error = box_errors(outcome.landmarks, aflw)
        row = {"Model": name} | {f"AFLW, {yaw}": mean(error[groups[yaw]]) for yaw in YAWS}
        row["Failures over 60°, %"] = percent(~(error[groups[YAWS[-1]]] <= FAILURE))
        row["AFLW faces answered, %"] = percent(~np.isnan(error))
        if name in on_ibug:
            error = metrics.errors(on_ibug[name].landmarks, ibug.shapes, metrics.INTER_PUPIL)
            row["300-W"] = mean(100 * error)
        rows.append(row | {"Size, MB": f"{outcome.size_bytes / 1e6:.1f}"})
    method = f"""
        The error (NME) is the mean distance from the labelled points. On {len(details)} AFLW faces,
        grouped by yaw, it is in % of the square root of the box's area, and over {FAILURE} is a
        failure. On {len(ibug.paths)} faces of 300-W it is in % of the distance between the pupils.
        Every model starts from the data set's boxes, which are redrawn for dlib's model in the way
        that it expects. That model was trained on 300-W's test faces, so it has no error there.
        MediaPipe's vertices are mapped to the 68 points; a face that it declines counts as a
        failure, and not in its mean. Its larger mesh, the one with attention, runs a second time
        from its own answer."""
    yield table("Error", rows, method)


def speed(run: RunOptions) -> Iterator[str]:
    faces = read_faces(run.ibug, choose=run.some)
    dlib_boxes = read_faces(run.ibug, "boxes-dlib.csv", choose=run.some).boxes
    with imported_dlib() as imported:
        entrants = entries(run, faces, dlib_boxes, imported)
        on_avx2 = {
            f"{name}, AVX2": replace(entry, interpreter=AVX2_PYTHON)
            for name, entry in entrants.items()
            if entry.interpreter == MAIN_PYTHON and name != DLIB and platform.machine() == "x86_64"
        }
        outcomes = race(entrants | on_avx2, run.rounds)
    rows = []
    for name in entrants:
        outcome, dlib = outcomes[name], outcomes[DLIB].seconds
        row = {"Model": name, "Mean, µs": f"{outcome.seconds * 1e6:,.0f}"}
        row["Slowest face, µs"] = f"{outcome.slowest_seconds * 1e6:,.0f}"
        row["Speed against dlib's model"] = times(dlib / outcome.seconds)
        if avx2 := outcomes.get(f"{name}, AVX2"):
            row["Mean with AVX2 kernels, µs"] = f"{avx2.seconds * 1e6:,.0f}"
            row["With those, against dlib's model"] = times(dlib / avx2.seconds)
        rows.append(row)
    method = f"""
        CPU time on one core for {len(faces.paths)} faces of 300-W, one to a call, with any retries.
        The models take turns for {run.rounds} rounds. The mean is that of each model's median
        round, and the slowest face is judged by its median round. Turning a peer's points into an
        array is left out of its time. For the AVX2 columns numba compiles for x86-64-v3."""
    yield table("Speed", rows, method)


def hard_starts(run: RunOptions) -> Iterator[str]:
    faces, details = read_aflw(run)
    yaws = yaws_of(details)
    profiles, others = (faces.select(np.flatnonzero(kind)) for kind in (yaws > 60, yaws < 45))
    cases = {
        **{("over 60°", start): case for start, case in _from_points(run, profiles).items()},
        **{("under 45°", start): case for start, case in _from_poor_boxes(others).items()},
    }
    rows = []
    for (yaw, start), (truth, inputs) in cases.items():
        row = {"Start": start, "Yaw": yaw, "Faces": str(len(inputs))}
        entrants = {
            name: RaceEntry(partial(contenders.aligner, name), inputs) for name in NETWORK_MODELS
        }
        for title, outcome in race(entrants).items() if inputs else ():
            is_right = box_errors(outcome.landmarks, truth) <= FAILURE
            row[f"{title}: right, %"] = percent(is_right)
            row[f"{title}: failures that score {CONFIDENT_SCORE} or more, %"] = percent(
                ~is_right & (outcome.scores >= CONFIDENT_SCORE)
            )
        rows.append(row)
    method = f"""
        On AFLW. A fit is right if its error is at most {FAILURE} % of the square root of the true
        box's area. Every model gets the same starts.
        `previous` and `five_points` are the labels, shifted at random by about 5 % of the box, with
        the answer of {DEFAULT_MODEL} for points that are turned away. A detector's five points
        exist only for the faces that it finds."""
    yield table("Hard starts", rows, method)


def _from_points(run: RunOptions, faces: Faces) -> dict[str, tuple[Faces, list]]:
    aligner, boxed = Aligner(), starts(faces.images, boxes=faces.boxes)
    answers = np.array([aligner.fit(image, **start).landmarks[0] for image, start in boxed])
    # Turned-away points have no label, so the model's own answer stands in for those alone.
    labels = np.where(np.isnan(faces.shapes), answers, faces.shapes)
    sides = faces.boxes[:, 2:] - faces.boxes[:, :2]
    moved = labels + (np.random.default_rng(0).normal(0, 0.05, sides.shape) * sides)[:, None]
    cases = {
        "The box": (faces, boxed),
        "`previous`": (faces, starts(faces.images, previous=moved)),
        "`five_points`": (faces, starts(faces.images, five_points=five_points(moved))),
    }
    for name, detector in (("the bundled detector", Detector()), ("YuNet", Detector(run.yunet))):
        points = detect_labelled(detector, faces)
        seen = faces.select(list(points))
        inputs = starts(seen.images, five_points=np.array([*points.values()]))
        cases[f"Five points from {name}"] = seen, inputs
    return cases


def _from_poor_boxes(faces: Faces) -> dict[str, tuple[Faces, list]]:
    sides = faces.boxes[:, 2:] - faces.boxes[:, :2]
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, len(sides))
    moved = faces.boxes + np.tile(0.4 * sides * np.c_[np.cos(angles), np.sin(angles)], 2)
    doubled = faces.boxes + np.hstack([-sides, sides]) / 2

    last = np.array([image.shape[1] - 1 for image in faces.images])
    x1, y1, x2, y2 = faces.boxes.T
    lying = replace(
        faces,
        images=[np.ascontiguousarray(np.rot90(image)) for image in faces.images],
        boxes=np.c_[y1, last - x2, y2, last - x1],
        shapes=np.dstack([faces.shapes[..., 1], last[:, None] - faces.shapes[..., 0]]),
    )
    return {
        "A box moved by 40 %": (faces, starts(faces.images, boxes=moved)),
        "A box twice too large": (faces, starts(faces.images, boxes=doubled)),
        "A face lying on its side": (lying, starts(lying.images, boxes=lying.boxes)),
    }

"""The accuracy of the results derived from the landmarks: pose, visibility and eyes."""

import json
import subprocess
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import cv2
import dlib
import numpy as np
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import contenders
from context import MAIN_PYTHON, RunOptions
from facepin import Aligner, Detector, read_image
from facepin.derived.eyes import SHUT_BELOW
from facepin.geometry import Array, Pixels
from facepin.imaging.encode import encode_image
from facepin.imaging.video import Video
from facepin.model.bundled import DEFAULT_MODEL
from facepin.pipeline.options import parse_options
from facepin.pipeline.pipeline import Pipeline
from facepin.pipeline.result import FaceResult, offered_includes
from facepin_trainer.bundled.rebuild.prepare import HELD_OUT
from facepin_trainer.datasets import read_dataset
from facepin_trainer.datasets.dataset import bounds
from inputs import read_aflw, starts
from load import facepin_server
from peers.faces import read_faces
from race import RaceEntry, race
from report import Row, percent, table

# Returns the result for the face in a given box. Without a box it takes the largest detected face,
# and if none is detected it uses the whole image as the box.
Describe = Callable[..., FaceResult]

INCLUDES = ("pose", "eyes", "landmarks_3d", "quality", "point_scores", "pupils")
RIGID = [27, 30, 33, 36, 39, 42, 45]  # the nose's bridge, tip and base, and the eyes' corners

LONGEST_BLINK = 0.5  # seconds


def accuracy(run: RunOptions) -> Iterator[str]:
    pipeline = Pipeline([Aligner()], Detector())
    include = [name for name in INCLUDES if name in offered_includes(pipeline.default)]

    def describe(image: Pixels, box: Array | None = None) -> FaceResult:
        where = {"max_faces": 1} if box is None else {"boxes": [np.ravel(box).tolist()]}
        faces = pipeline.align(image, parse_options(where | {"include": include}))["faces"]
        return faces[0] if faces else describe(image, np.array([0, 0, *image.shape[1::-1]]))

    rows = [*_aflw(run, describe), *_london(run, describe), *_cost(run, include)]
    if not run.validation:  # The clips have no validation part.
        rows += _videos(run.data / "video")
    method = f"""
        With {pipeline.default.name}. The pose error is the angle of the rotation between our answer
        and AFLW2000's, which come from 3-D fits. The mouths start from four kinds of
        box: our detector's, YuNet's, dlib's, and that around the points. A closure of under
        {LONGEST_BLINK} s is a blink; blinking.mp4 shows three, and one long closure."""
    yield table("Pose, visibility and eyes", rows, method)


def _row(data: str, measure: str, value: str, count: int) -> Row:
    return {"Data": data, "Measure": measure, "Value": value, "Of": f"{count:,}"}


def _share(data: str, measure: str, flags: Array) -> Row:
    return _row(data, f"{measure}, %", percent(np.ravel(flags)), np.size(flags))


def _column(faces: list[FaceResult], key: str) -> Array:
    """Returns one result field as an array with a row for each face, and NaN for null."""
    values = [face[key] for face in faces]
    return np.array([[*one.values()] if isinstance(one, dict) else one for one in values], float)


def _aflw(run: RunOptions, describe: Describe) -> Iterator[Row]:
    name, (labelled, details) = f"aflw/{run.aflw.name}", read_aflw(run)
    faces = list(map(describe, labelled.images, labelled.boxes))
    angles = np.array([[row[key] for key in ("pitch", "yaw", "roll")] for row in details], float)
    true = Rotation.from_euler("XYZ", -angles, degrees=True)
    ours = _column(faces, "pose")[:, [2, 0, 1]] * (1, 1, -1)
    errors = np.degrees((true.inv() * Rotation.from_euler("ZYX", ours, degrees=True)).magnitude())
    for title, each in (("", errors), (" at a yaw over 60°", errors[abs(angles[:, 1]) > 60])):
        yield _row(name, f"Pose error{title}, degrees", f"{each.mean():.1f}", len(each))


def _london(run: RunOptions, describe: Describe) -> Iterator[Row]:
    samples = sorted(read_dataset([run.data / "london"]).samples, key=lambda one: one.image.name)
    held_out = [one.image for one in samples if "composite" not in one.image.name][HELD_OUT]
    samples = run.some([one for one in samples if not (run.validation and one.image in held_out)])
    images = [read_image(sample.image, colour=True).pixels for sample in samples]
    faces = list(map(describe, images))
    pitch = _column(faces, "pose")[:, 1]
    yield _row("london", "Mean pitch, degrees", f"{pitch.mean():+.1f}", len(pitch))

    # Zero pitch was calibrated on the training photos, so the held-out ones are reported apart.
    unseen = np.array([run.validation or sample.image in held_out for sample in samples])
    name, count = "london, training" if run.validation else "london, held out", unseen.sum()
    yield _row(name, "Mean pitch, degrees", f"{pitch[unseen].mean():+.1f}", count)
    if "pupils" in faces[0]:
        true = np.array([sample.points[:2] for sample in samples])
        errors = np.linalg.norm(_column(faces, "pupils") - true, axis=-1).mean(axis=1)
        errors *= 100 / np.linalg.norm(true[:, 0] - true[:, 1], axis=-1)
        yield _row(name, "Pupil error, % of their distance", f"{errors[unseen].mean():.2f}", count)

    yunet, hog, neutral = Detector(run.yunet), dlib.get_frontal_face_detector(), []
    for sample, image, face in zip(samples, images, faces, strict=True):
        if sample.image.name.startswith("neutral"):
            boxes = [bounds(face["landmarks"]), *yunet.detect(image, min_size=80).boxes[:1]]
            for box in hog(cv2.pyrDown(image))[:1]:
                boxes.append(np.multiply([box.left(), box.top(), box.right(), box.bottom()], 2))
            neutral += [face, *(describe(image, box) for box in boxes)]
    mouths = _column(neutral, "eyes")[:, 2]
    yield _share("london", "Neutral mouths with a ratio of at most 0.06", mouths <= 0.06)
    yield _row("london", "The widest neutral mouth", f"{np.nanmax(mouths):.3f}", len(mouths))


def _cost(run: RunOptions, include: list[str]) -> Iterator[Row]:
    faces = read_faces(run.ibug, choose=run.some)
    inputs = starts(faces.images, boxes=faces.boxes)
    loaders = {
        "alone": partial(contenders.aligner, DEFAULT_MODEL),
        "plain": contenders.pipeline,
        "full": partial(contenders.pipeline, *include),
    }
    outcomes = race({name: RaceEntry(load, inputs) for name, load in loaders.items()}, run.rounds)
    alone, plain, full = (outcome.seconds for outcome in outcomes.values())
    measure = "Overhead of all these results, relative to one fit"
    yield _row("300-W", measure, f"{(full - plain) / alone:.2f}", len(inputs))


def _videos(folder: Path) -> Iterator[Row]:
    name = "blinking.mp4"
    for way, follow in (("the command", _tracked), ("a lossless stream", _streamed)):
        frames = follow(folder / name)
        runs = [list(run) for shut, run in groupby(frames, _is_shut) if shut]
        blinks = sum(run[-1]["time"] - run[0]["time"] < LONGEST_BLINK for run in runs)
        yield _row(name, f"Blinks, by {way}", str(blinks), len(frames))
        yield _row(name, f"Long closures, by {way}", str(len(runs) - blinks), len(frames))

    name = "turning.mp4"
    frames = _tracked(folder / name)
    faces = [frame["faces"][0] for frame in frames if frame["faces"]]
    ratios = _column(faces, "eyes")
    yield _share(name, "Frames with a face", [bool(frame["faces"]) for frame in frames])
    yield _share(name, "Faces with a ratio for an eye", np.isfinite(ratios[:, :2]).any(1))
    yield _row(name, "The greatest ratio", f"{np.nanmax(ratios):.2f}", len(faces))
    distances = np.array([pdist(head[RIGID]) for head in _column(faces, "landmarks_3d")])
    spread = 100 * (distances.std(axis=0) / distances.mean(axis=0)).max()
    measure = "Standard deviation of the least steady rigid distance in 3-D, %"
    yield _row(name, measure, f"{spread:.1f}", len(faces))


def _tracked(video: Path) -> list[dict]:
    command = [MAIN_PYTHON.python, "-m", "facepin", "track", video, "--include=eyes,landmarks_3d"]
    done = subprocess.run(command, env=MAIN_PYTHON.environment(), capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def _streamed(video: Path) -> list[dict]:
    """Sends all the frames over a WebSocket without waiting, and returns their results."""
    frames = [(seconds, encode_image(pixels, "jpeg")) for seconds, pixels in Video(video)]
    with facepin_server(MAIN_PYTHON) as server, server.stream("include=eyes") as stream:
        threading.Thread(target=lambda: [stream.send(jpeg) for _, jpeg in frames]).start()
        return [json.loads(stream.recv(60)) | {"time": seconds} for seconds, _ in frames]


def _is_shut(frame: dict) -> bool:
    """Whether the mean aspect ratio of the first face's visible eyes is under the threshold."""
    ratios = _column(frame["faces"][:1], "eyes").ravel()[:2]
    return bool(np.isfinite(ratios).any() and np.nanmean(ratios) < SHUT_BELOW)

"""The mesh, its transform, the blendshapes and the gaze, beside MediaPipe's Face Landmarker."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import mannwhitneyu

import contenders
from context import RunOptions
from facepin import Aligner, face_gaze, read_image
from facepin.derived import BLENDSHAPES
from facepin.geometry import Array, Pixels
from facepin.imaging.encode import encode_image
from facepin.model.bundled import DEFAULT_MODEL
from facepin_trainer.bundled.mesh.renders import render_gazes
from facepin_trainer.bundled.rebuild.prepare import HELD_OUT
from inputs import first_frames
from peers.faces import read_faces
from race import RaceEntry, race
from report import Row, mean, percent, significant, table, times

MODELS, PEER = (DEFAULT_MODEL, "face68"), "Face Landmarker"
COMPARED = (
    *("eyeBlink", "eyeLookIn", "eyeLookOut", "mouthSmile", "browInnerUp", "browOuterUp"),
    *("browDown", "jawOpen", "mouthPucker"),
)
POSED = {
    "happy": ["mouthSmile"],
    "angry": ["browDown"],
    "surprised": ["browInnerUp", "browOuterUp"],
}
NOISE, COPIES, RENDERS, FRAMES = 4, 12, 300, 100


def accuracy(run: RunOptions) -> Iterator[str]:
    rows = [*_on_300w(run), *_posed(run), *_on_london(run), *_rendered(run)]
    method = f"""
        On 300-W facepin starts from the box around the labels, and elsewhere from its detector.
        Faces that Face Landmarker misses are left out of the rows that compare with it. Lengths
        are in % of the distance between the outer eye corners. A correlation is Pearson's, and the
        mean of both sides'. Jitter is the root mean square distance of a vertex from its mean over
        {COPIES} copies of a photo with noise of {NOISE} levels. We have no real photos with known
        gaze angles: the sitters look into the lens, and the rendered heads come from the renderer
        that the gaze was fitted on, with other identities, light and angles."""
    yield table("Mesh, blendshapes and gaze", rows, method)


def speed(run: RunOptions) -> Iterator[str]:
    rows = []
    for clip in ("blinking.mp4", "turning.mp4"):
        frames = first_frames(run, run.data / "video" / clip, FRAMES)
        arrays, jpegs = [(f,) for f in frames], [(encode_image(f, "jpeg"),) for f in frames]
        entries = {
            "python": RaceEntry(contenders.mesh_tracker, arrays),
            "plain": RaceEntry(contenders.stream_frame, jpegs),
            "full": RaceEntry(partial(contenders.stream_frame, "mesh", "blendshapes"), jpegs),
        }
        if run.mediapipe:
            peer = partial(contenders.face_landmarker, run.face_landmarker, video=True)
            entries[PEER] = RaceEntry(peer, arrays, run.mediapipe)
        ms = {name: 1e3 * each.seconds for name, each in race(entries, run.rounds).items()}
        row = {"Frame": "{1} x {0}".format(*frames[0].shape)}
        row["All four, from Python"] = significant(ms["python"])
        if PEER in ms:
            row |= {PEER: significant(ms[PEER]), "Ratio": times(ms[PEER] / ms["python"])}
        row["A stream's frame"] = significant(ms["plain"])
        rows.append(row | {"With mesh and blendshapes": times(ms["full"] / ms["plain"])})
    method = f"""
        CPU milliseconds for a tracked frame, over a clip's first {FRAMES}. Face Landmarker runs in
        video mode, with blendshapes. A stream's frame runs from JPEG to JSON, in one process."""
    yield table("The mesh's speed", rows, method)


def _answers(run: RunOptions, images: Sequence[Pixels], boxes: Array | None = None) -> dict:
    """Each contender's `mesh_record` for each image."""
    inputs = list(zip(images, [None] * len(images) if boxes is None else boxes, strict=True))
    entries = {name: RaceEntry(partial(contenders.mesh_finder, name), inputs) for name in MODELS}
    if run.mediapipe:
        peer = partial(contenders.face_landmarker, run.face_landmarker, video=False)
        entries[PEER] = RaceEntry(peer, [(image,) for image in images], run.mediapipe)
    return {name: outcome.answers for name, outcome in race(entries).items()}


def _row(measure: str, count: int, values: dict[str, str]) -> Row:
    return {"Measure": measure, "Of": f"{count:,}", **values}


def _shapes(answers: Array, *kinds: str) -> Array:
    """The blendshapes whose names start with one of `kinds`, as (shapes, faces)."""
    return answers["blendshapes"].T[[name.startswith(kinds) for name in BLENDSHAPES]]


def _correlation(first: Array, second: Array) -> float:
    """The mean over the rows, leaving out the faces for which a value is NaN."""
    pairs = [np.array([a, b])[:, np.isfinite(a + b)] for a, b in zip(first, second, strict=True)]
    return float(np.mean([np.corrcoef(pair)[0, 1] for pair in pairs]))


def _on_300w(run: RunOptions) -> Iterator[Row]:
    faces = read_faces(run.ibug, colour=True, choose=run.some)
    answers, labels = _answers(run, faces.images, faces.boxes), faces.shapes
    eye_distances = np.linalg.norm(labels[:, 36] - labels[:, 45], axis=1)
    if PEER in answers:
        # Face Landmarker chooses its own face, which in a few crops is a neighbour's.
        misses = np.linalg.norm(
            answers[PEER]["mesh"][:, [33, 263], :2] - labels[:, [36, 45]], axis=2
        )
        found = misses.mean(axis=1) < 0.25 * eye_distances
        answers = {name: each[found] for name, each in answers.items()}
        labels, eye_distances = labels[found], eye_distances[found]
        figures = {
            name: _against_peer(answers[name], answers[PEER], eye_distances) for name in MODELS
        }
        for measure in figures[DEFAULT_MODEL]:
            values = {name: f"{each[measure]:.2f}" for name, each in figures.items()}
            yield _row(measure, len(labels), values)

    def opening(upper: list[int], lower: list[int], corners: list[int]) -> Array:
        gaps = np.linalg.norm(labels[:, upper] - labels[:, lower], axis=2).mean(axis=1)
        return gaps / np.linalg.norm(labels[:, corners[0]] - labels[:, corners[1]], axis=1)

    # eyeBlinkLeft comes first, and is of the eye on the image's right.
    lids = [-opening([43, 44], [47, 46], [42, 45]), -opening([37, 38], [41, 40], [36, 39])]
    for kind, truth in (
        ("eyeBlink", lids),
        ("jawOpen", [opening([61, 62, 63], [67, 66, 65], [60, 64])]),
    ):
        values = {
            name: f"{_correlation(_shapes(a, kind), truth):.2f}" for name, a in answers.items()
        }
        yield _row(f"`{kind}` against 300-W's labelled openings, correlation", len(labels), values)


def _against_peer(ours: Array, peer: Array, eye_distances: Array) -> dict[str, float]:
    gaps = 100 * (ours["mesh"] - peer["mesh"]) / eye_distances[:, None, None]
    turns = ours["transform"][:, :3, :3] @ peer["transform"][:, :3, :3].swapaxes(1, 2)
    places, peer_places = ours["transform"][:, :3, 3], peer["transform"][:, :3, 3]
    moves = np.linalg.norm(places - peer_places, axis=1) / np.linalg.norm(peer_places, axis=1)
    each = {kind: _correlation(_shapes(ours, kind), _shapes(peer, kind)) for kind in COMPARED}
    turned = [_shapes(one, "eyeLookIn") - _shapes(one, "eyeLookOut") for one in (ours, peer)]
    return {
        "Mesh against Face Landmarker's on 300-W: x and y": np.hypot(*gaps.T[:2]).mean(),
        "z": abs(gaps[..., 2]).mean(),
        "Transform: degrees": np.degrees(Rotation.from_matrix(turns).magnitude()).mean(),
        "Its place, % of the distance": 100 * moves.mean(),
        "Blendshapes: the mean of these correlations": np.mean([*each.values()]),
        **{f"`{kind}`": value for kind, value in each.items()},
        "The eyes' turn in the head, correlation": _correlation(*turned),
    }


def _posed(run: RunOptions) -> Iterator[Row]:
    paths = run.some(
        sorted((run.data / "expressions").glob("*.jpg"))[:: 2 if run.validation else 1]
    )
    answers = _answers(run, [read_image(path, colour=True).pixels for path in paths])
    posed = np.array([path.name.split(".")[1] for path in paths])
    neutral = posed == "neutral"
    for expression, kinds in POSED.items():
        values = {}
        for name, each in answers.items():
            weights = np.nan_to_num(_shapes(each, *kinds)).mean(axis=0)
            shown, plain = weights[posed == expression], weights[neutral]
            values[name] = f"{mannwhitneyu(shown, plain).statistic / len(shown) / len(plain):.3f}"
        yield _row(f"AUC of `{'` and `'.join(kinds)}` for {expression} faces", len(shown), values)
    values = {name: mean(np.hypot(*answers[name]["gaze"][neutral].T), 1) for name in MODELS}
    yield _row("Gaze of neutral sitters, degrees from the lens", neutral.sum(), values)


def _on_london(run: RunOptions) -> Iterator[Row]:
    paths = sorted((run.data / "london").glob("*.jpg"))
    sitters = [path for path in paths if not path.name.startswith("composite")]
    sitters = run.some(sitters[::5] if run.validation else sitters[HELD_OUT])
    images = [read_image(path, colour=True).pixels for path in sitters]
    kinds = tuple(name for name in BLENDSHAPES if not name.startswith("eyeLook"))
    values = {
        name: percent((_shapes(each, *kinds) > 0.5).any(axis=0))
        for name, each in _answers(run, images).items()
    }
    yield _row("Held-out neutral sitters with a blendshape over 0.5, %", len(images), values)

    random, images = np.random.default_rng(0), images[::4]
    noisy = [
        image + random.normal(0, NOISE, image.shape) for image in images for _ in range(COPIES)
    ]
    values = {}
    for name, each in _answers(
        run, [one.round().clip(0, 255).astype("u1") for one in noisy]
    ).items():
        meshes = each["mesh"].reshape(len(images), COPIES, -1, 3)[..., :2]
        sizes = np.linalg.norm(meshes[:, 0, 33] - meshes[:, 0, 263], axis=1)
        values[name] = mean(100 * np.sqrt(meshes.var(axis=1).sum(axis=2).mean(axis=1)) / sizes)
    yield _row("Jitter of the mesh, unsmoothed", len(images), values)


def _rendered(run: RunOptions) -> Iterator[Row]:
    if not run.head_meshes:
        return
    with tempfile.TemporaryDirectory() as folder:
        # The gaze was fitted on the renders of seed 0.
        path, seed = Path(folder, "renders.npy"), 2 if run.validation else 1
        render_gazes(run.head_meshes, min(run.most or RENDERS, RENDERS), seed, path)
        renders = np.load(path)
    renders, values = renders[renders["gaze"][:, 2] > np.cos(np.radians(30))], {}
    for name in MODELS:
        aligner = Aligner(name)
        gazes = [face_gaze(aligner.align(one["pixels"], one["box"])[0]) for one in renders]
        yaw, pitch = np.radians(gazes).T
        sight = np.array([np.sin(yaw) * np.cos(pitch), np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
        values[name] = mean(
            np.degrees(np.arccos(np.vecdot(sight.T, renders["gaze"]).clip(-1, 1))), 1
        )
    yield _row("Gaze of rendered eyes within 30°, degrees from the truth", len(renders), values)

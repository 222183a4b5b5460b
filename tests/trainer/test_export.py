"""Exported graphs in onnxruntime, against the NumPy reference, the engine and the detector."""

import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import onnx
import pytest

from facepin import Aligner, Detector
from facepin.engine.onnx import open_session
from facepin.model.arrays import SCORE_FEATURES, Convention, Retries
from facepin.model.bundled import bundled_names
from facepin.model.file import write_model
from facepin_trainer.cli import main
from facepin_trainer.export import export
from random_models import random_model, random_network
from reference import Reference, TooCloseToCall
from sample_face import PHOTO, YUNET, turned_and_scaled
from support import SAMPLE_BOX, needs_shared

GREY = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)
SMALL = cv2.resize(GREY, (100, 80), interpolation=cv2.INTER_AREA)
STARTS = np.float32([[1, 0, 0, 0], [0.9, 0.1, 0.1, 0], [1.1, 0, 0, -0.1], [0, 1, 0.2, 0.1]])
FEW_PROBES = {"probes": 32}


def session_of(source, **options):
    model = export(source, **options)
    onnx.checker.check_model(model, full_check=True)
    assert [entry.domain for entry in model.opset_import] == [""]
    return open_session(model.SerializeToString())


def align(session, image, boxes):
    feeds = {"image": image, "boxes": np.float32(boxes).reshape(-1, 4)}
    return session.run(["landmarks", "scores"], feeds)


def some_boxes(count):
    """Many reach past the edges of SMALL."""
    rng = np.random.default_rng(0)
    centres, halves = rng.uniform(5, 75, (count, 2)), rng.uniform(12, 30, (count, 2))
    return np.float32(np.hstack([centres - halves, centres + halves]))


def with_network(model, **options):
    return replace(model, network=random_network(model, **options))


def share_alike(session, aligner, image, boxes, effort="auto"):
    """A rounding that falls the other way now and then sends a tree to another leaf."""
    landmarks, scores = align(session, image, boxes)
    fits = aligner.fit(image, boxes, effort=effort)
    gaps = abs(landmarks - fits.landmarks).max(axis=(1, 2))
    return np.mean((gaps < 0.01) & (abs(scores - fits.scores) < 0.001))


@pytest.mark.parametrize(
    "model",
    [
        random_model(),
        random_model(points=5, stage={"depth": 1, "contrast_group": 0, "probes": 37}),
        random_model(points=12, stage={"depth": 7, "contrast_group": 48, "probes": 96}),
        random_model(stage=FEW_PROBES, starts=STARTS, start_stages=1),
        random_model(stage=FEW_PROBES, starts=STARTS[:2], start_stages=2),
        random_model(stage=FEW_PROBES, starts=STARTS[:3], start_stages=0),
        with_network(random_model(tight_box=(0.1, -0.05, 0.8))),
        with_network(random_model(), with_confidence=False),
        with_network(random_model(stages=0)),
    ],
)
def test_a_fit_follows_the_reference(model):
    boxes, compared = some_boxes(24), 0
    landmarks, scores = align(session_of(Aligner(model)), SMALL, boxes)
    for box, points, score in zip(boxes, landmarks, scores, strict=True):
        reference = Reference(model, SMALL, box)
        with suppress(TooCloseToCall):
            expected = reference.in_pixels(reference.shape()), reference.score()
            assert points == pytest.approx(expected[0], abs=0.001)
            assert score == pytest.approx(expected[1], abs=0.001)
            compared += 1
    assert compared >= 8


def test_one_point_in_a_whole_image():
    aligner = Aligner(random_model(points=1, card={"whole_image": True}))
    landmarks, scores = align(session_of(aligner), SMALL, [-0.5, -0.5, 99.5, 79.5])
    (face,) = aligner.align(SMALL)
    assert landmarks[0] == pytest.approx(face.landmarks, abs=0.001)
    assert scores[0] == pytest.approx(face.score, abs=0.001)


def test_a_model_without_a_score_gives_nan():
    aligner = Aligner(random_model(scored=False))
    landmarks, scores = align(session_of(aligner), SMALL, some_boxes(1))
    assert landmarks == pytest.approx(aligner.fit(SMALL, some_boxes(1)).landmarks, abs=0.001)
    assert np.isnan(scores).all()


def retrying_model(networks, searches):
    """Its thresholds lie amid its scores, so that boxes take each way through the retries."""
    model = random_model(points=5, stage={"step": 0.03}, card={"mirror_pairs": [(0, 3)]})
    weights = np.random.default_rng(1).normal(0, 0.2, (2, SCORE_FEATURES + 1))
    model = replace(
        model,
        calibration=np.float32(weights),
        network=random_network(model) if networks else None,
        large_network=random_network(model, seed=1) if networks > 1 else None,
    )
    median = float(np.median(Aligner(model).fit(SMALL, some_boxes(40)).scores))
    retries = Retries(STARTS, median, 0.05, median, keep=3, refits=1, searches_box=searches)
    return replace(model, retries=retries)


@pytest.mark.parametrize(
    ("networks", "searches", "effort"),
    [
        (0, False, "auto"),
        (2, False, "auto"),
        (2, False, "best"),
        (0, True, "auto"),
        (1, True, "best"),
    ],
)
def test_retries_and_the_search_follow_the_engine(networks, searches, effort):
    model, boxes = retrying_model(networks, searches), some_boxes(60)
    session = session_of(Aligner(model), effort=effort)
    assert share_alike(session, Aligner(model), SMALL, boxes, effort) > 0.9
    assert share_alike(session, Aligner(replace(model, retries=None)), SMALL, boxes) < 0.6


@cache
def bundled(name):
    return session_of(Aligner(name))


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_follows_the_engine(name):
    boxes = np.float32(SAMPLE_BOX + np.random.default_rng(0).normal(0, 6, (20, 4)))
    assert share_alike(bundled(name), Aligner(name), GREY, boxes) >= 0.7


def test_no_boxes():
    landmarks, scores = align(bundled("face68-open"), GREY, [])
    assert (landmarks.shape, scores.shape) == ((0, 68, 2), (0,))


def test_a_bad_box_gives_nan_and_spares_the_others():
    padding, inverted, fractions = (0, 0, 0, 0), (270, 172, 178, 74), (0.3, 0.1, 0.5, 0.3)
    others = (900, 0, 999, 99), (np.nan, 0, 9, 9), (0, 0, np.inf, 9)
    boxes = [SAMPLE_BOX, padding, inverted, fractions, *others]
    landmarks, scores = align(bundled("face68-open"), GREY, boxes)
    assert scores[0] > 0.5
    assert np.isnan(landmarks[1:]).all()
    assert (scores[1:] == 0).all()


def test_pixels_are_addressed_exactly_in_a_very_large_image():
    """Past 2**24 pixels, a float32 index would not be."""
    image = np.zeros((600, 60_001), np.uint8)
    image[-80:, :100] = SMALL
    aligner, boxes = Aligner(random_model()), some_boxes(10) + np.float32([0, 520, 0, 520])
    assert share_alike(session_of(aligner), aligner, image, boxes) >= 0.8


@cache
def detector():
    return session_of(Detector())


def beside():
    picture = GREY.copy()
    picture[90:146, 280:336] = cv2.resize(
        GREY[40:200, 144:304], (56, 56), None, 0, 0, cv2.INTER_AREA
    )
    return picture


def crowd():
    picture = np.full((401, 703), 90, np.uint8)
    for left, side in [(0, 400), (400, 200), (520, 180)]:
        top = 220 * (side == 180)
        face = cv2.resize(GREY[:300, 80:380], (side, side), interpolation=cv2.INTER_AREA)
        picture[top : top + side, left : left + side] = face
    return picture


@pytest.mark.parametrize(
    ("image", "faces"),
    [
        (GREY, 1),
        (crowd(), 3),
        (cv2.cvtColor(turned_and_scaled(25, 0.8)[0][60:260, 60:260], cv2.COLOR_RGB2GRAY), 1),
        (np.rot90(GREY[:300], 2).copy(), 1),
        (beside(), 2),
        (GREY[60:190, 190:300], 1),
        (cv2.resize(GREY, (2048, 2048)), 1),
        (np.zeros((120, 160), np.uint8), 0),
        (np.zeros((1, 1), np.uint8), 0),
    ],
    ids=["sample", "crowd", "tilted", "upside down", "beside", "cut", "large", "blank", "dot"],
)
def test_the_detector_finds_the_same_faces(image, faces):
    boxes, scores, points = detector().run(["boxes", "scores", "five_points"], {"image": image})
    found = Detector().detect(image)
    assert len(found) >= faces
    # The 8-bit network answers in steps, and a crop's rounding may move it by one.
    step = 0.015 * float((found.boxes[:, 3] - found.boxes[:, 1]).max(initial=0))
    assert boxes == pytest.approx(found.boxes, abs=step)
    assert points == pytest.approx(found.five_points, abs=step)
    assert scores == pytest.approx(found.scores, abs=0.03)


WITHOUT_FACEPIN = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["facepin"] = sys.modules["numba"] = None
import numpy, onnxruntime
detector, model = map(onnxruntime.InferenceSession, ["detector.onnx", "model.onnx"])
image = numpy.load("grey.npy")
(boxes,) = detector.run(["boxes"], {"image": image})
landmarks, scores = model.run(None, {"image": image, "boxes": boxes})
(no_boxes,) = detector.run(["boxes"], {"image": image * 0})
model.run(None, {"image": image, "boxes": no_boxes})
print(json.dumps([landmarks.tolist(), model.get_modelmeta().custom_metadata_map]))
"""


def test_the_command_writes_files_that_need_no_facepin(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Detector().search.write(tmp_path / "own.facepin")
    assert main(["export", "own.facepin", "--out", "detector.onnx"]) == 0
    assert main(["export", "face68-open", "--out", "model.onnx", "--effort", "best"]) == 0
    assert Aligner().card.licence in capsys.readouterr().out
    np.save("grey.npy", GREY)
    done = subprocess.run([sys.executable, "-c", WITHOUT_FACEPIN], capture_output=True, text=True)
    assert done.stderr == "", "onnxruntime must have nothing to warn of"
    landmarks, metadata = json.loads(done.stdout)
    expected = Aligner().fit(GREY, SAMPLE_BOX).landmarks
    assert np.linalg.norm(landmarks - expected, axis=-1).mean() < 2
    assert json.loads(metadata["card"]) == Aligner().card.model_dump(mode="json")
    assert metadata["effort"] == "best"


@pytest.mark.parametrize(
    ("model", "out", "problem"),
    [
        ("dlib.facepin", "out.onnx", "dlib is an imported dlib model"),
        ("lbf.facepin", "out.onnx", "lbf is an imported OpenCV model"),
        ("yunet", "out.onnx", "YuNet is an ONNX file already"),
        ("absent", "out.onnx", "unknown model 'absent'"),
        ("face68-open", "lbf.facepin", "--overwrite"),
        ("face68-open", ".", "is a folder"),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, model, out, problem):
    monkeypatch.chdir(tmp_path)
    for name, convention in [("dlib", Convention.DLIB), ("lbf", Convention.OPENCV)]:
        write_model(random_model(convention=convention), tmp_path / f"{name}.facepin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["export", model, "--out", out]) == 1
    assert problem in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@needs_shared
def test_yunet_is_refused_from_python():
    with pytest.raises(ValueError, match="is YuNet"):
        export(Detector(YUNET))


def test_commercial_only_applies(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FACEPIN_COMMERCIAL_ONLY", "1")
    out = tmp_path / "out.onnx"
    assert main(["export", "face68", "--out", str(out)]) == 1
    assert "rule out commercial use" in capsys.readouterr().err
    assert not out.exists()
    assert main(["export", "face-detector", "--out", str(out)]) == 0

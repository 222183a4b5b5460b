"""A model that is not of faces gets no face detector, unless the user names one."""

import json

import numpy as np
import pytest
from PIL import Image

from facepin import Aligner, find_faces
from facepin.cli import main
from facepin.errors import FacepinError
from facepin.io.pts import format_pts
from facepin.model.file import read_model, write_model
from facepin_trainer.cli import main as trainer
from http_support import answer, problem
from manual import write_video
from random_models import random_model
from sample_face import PHOTO, landmarks
from servers import running_server
from support import SAMPLE_BOX, SAMPLE_PHOTO

TINY = "--stages 1 --trees 2 --depth 2 --views 2 --resolution 48 --judge-trees 2"
FIVE = [36, 45, 30, 48, 54]


def trained(folder, points, *flags):
    random = np.random.default_rng(0)
    for index in range(12):
        Image.fromarray(PHOTO[: 300 + index, :340]).save(folder / f"{index}.jpg")
        moved = points + random.normal(0, 0.5, points.shape)
        (folder / f"{index}.pts").write_text(format_pts(moved))
    out = folder / "thing.facepin"
    assert trainer(["train", str(folder), "--out", str(out), *TINY.split(), *flags]) == 0
    return out


@pytest.fixture(scope="module")
def badge(tmp_path_factory):
    """A model of an object that lies below a face, which cannot search a photo itself."""
    points = landmarks()[FIVE] + (0, 130)
    return trained(tmp_path_factory.mktemp("badge"), points, "--no-search-photos")


@pytest.mark.parametrize(
    ("points", "flags", "is_face"),
    [(FIVE, [], True), (range(36, 42), [], False), (range(36, 42), ["--is-face"], True)],
    ids=["five points of a face", "one eye", "overridden"],
)
def test_training_records_whether_the_object_is_a_face(tmp_path, points, flags, is_face):
    assert read_model(trained(tmp_path, landmarks()[list(points)], *flags)).card.is_face is is_face


def test_python_asks_for_a_box(badge):
    with pytest.raises(FacepinError, match=r"not of faces.*give a box"):
        find_faces(PHOTO, model=badge)
    assert len(find_faces(PHOTO, SAMPLE_BOX, model=badge)) == 1
    assert len(find_faces(PHOTO, model=badge, detector="face-detector")) == 1
    older = Aligner(random_model(points=5))
    assert len(find_faces(PHOTO, model=older)) == 1


def test_the_service_asks_for_a_box(badge):
    with running_server("--model", badge, env={"FACEPIN_PROCESSES": "1"}) as server:
        bare = server.client.post("/align", content=SAMPLE_PHOTO.read_bytes())
        assert "give a box" in problem(bare, 422, "no-detector")
        assert answer(server.client.get("/models/thing"))["needs_boxes"]


def test_the_commands_ask_for_a_box(badge, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("FACEPIN_DETECTOR", raising=False)
    write_video(tmp_path / "clip.mp4", [PHOTO] * 2)
    for command, source in (("align", SAMPLE_PHOTO), ("track", tmp_path / "clip.mp4")):
        assert main([command, str(source), "--model", str(badge)]) == 1
        assert "not of faces" in capsys.readouterr().err
    assert main(["align", str(SAMPLE_PHOTO), f"--model={badge}", "--detector=face-detector"]) == 0
    assert len(json.loads(capsys.readouterr().out)["faces"]) == 1


def test_a_face_of_other_points_is_detected_where_a_table_has_no_row(tmp_path, capsys):
    write_model(random_model(points=5, card={"is_face": True}), model := tmp_path / "m.facepin")
    (table := tmp_path / "boxes.csv").write_text("file,x1,y1,x2,y2\n")
    assert main(["align", str(SAMPLE_PHOTO), f"--model={model}", f"--boxes={table}"]) == 0
    assert len(json.loads(capsys.readouterr().out)["faces"]) == 1

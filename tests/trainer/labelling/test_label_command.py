import shutil
import sys

import cv2
import numpy as np
import pytest

from facepin.schemes import IBUG68
from facepin_trainer.cli import main
from facepin_trainer.datasets import read_dataset
from support import SAMPLE_PHOTO


def label(*arguments):
    return main(["label", *map(str, arguments)])


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(SAMPLE_PHOTO, tmp_path / "photos/one.jpg")
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def write_pair(path):
    face = cv2.imread(str(SAMPLE_PHOTO))[:256, 100:356]
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), np.hstack([face, face]))


def test_a_folder_with_files_in_it_is_left_alone(photos, capsys):
    (photos / "one.pts").write_text("a day's work")
    assert label(photos, "--out", photos) == 1
    assert "is not empty" in capsys.readouterr().err
    assert (photos / "one.pts").read_text() == "a day's work"


def test_images_that_would_share_a_label_file_are_refused(photos, out, capsys):
    shutil.copy(SAMPLE_PHOTO, photos / "ONE.jpeg")
    assert label(photos, "--out", out) == 1
    assert "would share a .pts file" in capsys.readouterr().err


@pytest.mark.parametrize("option", [("--max-faces", "0"), ("--max-disagreement", "nan")])
def test_senseless_options_are_named(photos, out, option, capsys):
    assert label(photos, "--out", out, *option) == 1
    assert option[0] in capsys.readouterr().err


def test_the_extra_is_named_where_it_is_missing(photos, out, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mediapipe.framework.formats.rect_pb2", None)
    assert label(photos, "--out", out) == 1
    assert "'label' extra" in capsys.readouterr().err


@pytest.mark.mediapipe
def test_the_trainer_reads_what_is_written(photos, out, meshes, mapping, capsys):
    write_pair(photos / "deeper/two.png")
    cv2.imwrite(str(photos / "cut.png"), cv2.imread(str(SAMPLE_PHOTO))[:168])
    cv2.imwrite(str(photos / "wall.png"), np.full((200, 200), 128, np.uint8))
    assert label(photos, "--out", out) == 0
    assert "1 with no face found" in capsys.readouterr().out

    dataset = read_dataset([out])
    assert dataset.scheme == IBUG68
    cut, one, *two = sorted(dataset.samples, key=lambda each: (each.image.name, each.points[0, 0]))
    expected = mapping.points(meshes[0])[:, :2]
    assert np.abs(one.points - expected).max() < 2
    assert np.isnan(cut.points[8]).all()
    assert np.abs(cut.points[17:48] - expected[17:48]).max() < 3
    for face, shift in zip(two, (-100, 156), strict=True):
        assert np.abs(face.points - expected - (shift, 0)).max() < 3


@pytest.mark.mediapipe
def test_a_broken_image_is_named_and_the_rest_labelled(photos, out, capsys):
    (photos / "broken.jpg").write_bytes(b"no image")
    assert label(photos, "--out", out) == 1
    assert "broken.jpg" in capsys.readouterr().err
    assert sorted(path.name for path in out.iterdir()) == ["one.jpg", "one.pts"]


@pytest.mark.mediapipe
def test_a_numbered_face_does_not_take_another_images_name(photos, out, capsys):
    write_pair(photos / "two.png")
    shutil.copy(SAMPLE_PHOTO, photos / "two_1.jpg")
    assert label(photos, "--out", out) == 1
    assert "two.png" in capsys.readouterr().err
    assert sorted(path.name for path in out.glob("two*")) == ["two_1.jpg", "two_1.pts"]


@pytest.mark.mediapipe
def test_a_strict_limit_drops_the_face(photos, out, capsys):
    assert label(photos, "--out", out, "--max-disagreement", "0.0001") == 1
    assert "views disagree: 1" in capsys.readouterr().out
    assert not list(out.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "give --details"), (["--details"], "is not the")]
)
def test_hair_needs_details_and_the_right_file(photos, out, capsys, flags, cause):
    teacher = "--cropped", "--teacher", "face68-open"
    assert label(photos, "--out", out, *teacher, "--hair", SAMPLE_PHOTO, *flags) == 1
    assert cause in capsys.readouterr().err
    assert not out.exists()

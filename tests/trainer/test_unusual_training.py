"""`facepin-trainer train` on data of unusual shapes, and after ordinary mistakes."""

import cv2
import numpy as np
import pytest

from facepin import Aligner, read_image
from facepin.errors import OptionError
from facepin.io.pts import format_pts
from facepin.schemes import IBUG68
from facepin_trainer.training import confidence as scoring
from facepin_trainer.training.presets import settings_for
from toy_data import dataset_of, draw_leaves, schematic_face, trainer, varied

TINY = ["--stages", 2, "--trees", 24, "--views", 4, "--resolution", 48, "--judge-trees", 8]


def write_labels(folder, shapes):
    for index, shape in enumerate(shapes):
        (folder / f"leaf{index}.pts").write_text(format_pts(shape))


@pytest.fixture(scope="module")
def leaves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaves")
    write_labels(folder, draw_leaves(folder, 10))
    return folder


def train(capsys, data, out, *flags):
    status, _, err = trainer(capsys, "train", data, "--out", out, *TINY, *flags)
    assert status == 0, err
    return Aligner(out)


def test_a_single_point_is_learnt_and_scored(leaves, tmp_path, capsys):
    aligner = train(capsys, leaves, tmp_path / "m", "--points", 0, "--test", leaves)
    assert 0 < aligner.card.errors["validation"]["box diagonal %"] < 20
    assert aligner.model.calibration.any()
    with pytest.raises(OptionError, match="one point"):
        aligner.align(np.zeros((50, 50), np.uint8), previous=[[20, 20]])


def test_the_ends_of_a_long_object_are_found(tmp_path, capsys):
    rng, shapes = np.random.default_rng(0), []
    for index in range(40):
        left, right = rng.integers(20, 60), rng.integers(340, 380)
        picture = np.full((40, 400), 40, np.uint8)
        picture[10:31, left : right + 1] = 220
        cv2.imwrite(str(tmp_path / f"leaf{index}.jpg"), picture)
        shapes.append([(left, 10), (right, 10), (right, 30), (left, 30)])
    write_labels(tmp_path, np.array(shapes[:30], float))
    for index in range(30, 40):
        (tmp_path / f"leaf{index}.jpg").rename(tmp_path / f"leaf{index}.unseen")
    flags = ["--boxes", "whole-image", "--stages", 4, "--trees", 48, "--rotation", 0]
    aligner = train(capsys, tmp_path, tmp_path / "m", *flags, "--last-radius", 0.08)
    images = [read_image(tmp_path / f"leaf{index}.unseen").pixels for index in range(30, 40)]
    stages = np.concatenate([aligner.stage_shapes(image) for image in images])
    errors = abs(stages - np.array(shapes[30:])[:, None])[..., 0].mean(axis=(0, 2))
    assert errors[-1] < errors[0] / 3


def test_point_scores_are_calibrated_on_every_point(leaves, tmp_path, capsys, monkeypatch):
    misses, calibrate, seen = scoring._point_errors, scoring._calibrate, set()

    def numbered(batch, shapes, *limits):
        return np.zeros_like(misses(batch, shapes, *limits)) + 1.5 * np.arange(shapes.shape[1])

    def watched(cascade, data, settings, observe):
        def watch(batch):
            rows = observe(batch)
            if cascade.model.point_head:
                seen.update(rows[:, -1].round().tolist())
            return rows

        return calibrate(cascade, data, settings, watch)

    monkeypatch.setattr(scoring, "_point_errors", numbered)
    monkeypatch.setattr(scoring, "_calibrate", watched)
    train(capsys, leaves, tmp_path / "m", "--points", "0-6")
    assert seen >= set(range(7))


def test_only_a_model_is_replaced(leaves, tmp_path, capsys):
    labels = leaves / "leaf0.pts"
    before = labels.read_bytes()
    status, _, err = trainer(capsys, "train", leaves, "--out", labels, *TINY)
    assert status == 1 and "--overwrite" in err and labels.read_bytes() == before
    train(capsys, leaves, tmp_path / "m")
    assert train(capsys, leaves, tmp_path / "m", "--seed", 1).card.settings["seed"] == 1


def test_a_damaged_test_image_does_not_cost_the_model(leaves, tmp_path, capsys):
    write_labels(tmp_path, draw_leaves(tmp_path, 2))
    image = tmp_path / "leaf1.jpg"
    image.write_bytes(image.read_bytes()[:1500])
    out = tmp_path / "m"
    status, _, err = trainer(capsys, "train", leaves, "--out", out, "--test", tmp_path, *TINY)
    assert status == 1 and "leaf1.jpg" in err
    assert list(Aligner(out).card.errors) == ["validation"]


def test_a_whole_image_face_model_does_not_train_on_detectors_boxes():
    faces = dataset_of(varied(schematic_face(), 5), scheme=IBUG68, whole_image=True)
    assert settings_for("ert", faces, {}).detector_boxes == 0


def test_the_card_in_a_config_file_takes_names_as_flags_spell_them(leaves, tmp_path, capsys):
    config = tmp_path / "run.toml"
    config.write_text("[card]\ncommercial-use = true\n")
    assert train(capsys, leaves, tmp_path / "m", "--config", config).card.commercial_use
    config.write_text("[card]\nlicense = 'MIT'\n")
    status, _, err = trainer(capsys, "train", leaves, "--out", tmp_path / "m", "--config", config)
    assert status == 1 and "card.license" in err and "licence" in err

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from facepin import Aligner
from facepin.errors import ModelError
from facepin.model import container
from facepin.model.arrays import Retries
from facepin.model.file import read_model, write_model
from random_models import random_model, random_network, random_stage

IMAGE = np.random.default_rng(0).integers(0, 256, (50, 50), np.uint8)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "toy.facepin"
    write_model(random_model(5, card={"licence": 'Ours, "quoted" é'}), path)
    return path


def resealed(saved, change):
    """A copy with a right checksum, after `change(header, arrays)`."""
    with safetensors.safe_open(saved, "np") as opened:
        header = json.loads(opened.metadata()["facepin"])
    arrays = safetensors.numpy.load_file(saved)
    change(header, arrays)
    text = json.dumps(header, separators=(",", ":"))
    content = bytearray(safetensors.numpy.save(arrays, {"facepin": text}))
    content[container._DIGEST] = container._digest(bytes(content))
    return written(saved, content)


def written(saved, content):
    path = saved.with_name("changed.facepin")
    path.write_bytes(content)
    return path


def test_a_model_comes_back_whole_and_is_saved_to_the_same_bytes(saved, tmp_path):
    model = read_model(saved)
    assert model.card.licence == 'Ours, "quoted" é'
    before, after = (
        Aligner(m).fit(IMAGE, [5, 5, 45, 45], point_scores=True) for m in (random_model(5), model)
    )
    for name in ("landmarks", "scores", "point_scores"):
        assert np.array_equal(getattr(before, name), getattr(after, name))
    write_model(model, tmp_path / "again.facepin")
    assert (tmp_path / "again.facepin").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("length", [0, 5, 30, 200, 5000, -1])
def test_a_truncated_file_says_so(saved, length):
    with pytest.raises(ModelError, match="truncated"):
        read_model(written(saved, saved.read_bytes()[:length]))


@pytest.mark.parametrize(
    "content", [b"\xff\xd8\xff\xe0" + bytes(999), safetensors.numpy.save({"a": np.ones(3)})]
)
def test_a_foreign_file_says_so(saved, content):
    with pytest.raises(ModelError, match="not a facepin model"):
        read_model(written(saved, content))


def test_an_altered_file_says_so(saved):
    content = saved.read_bytes()
    for changed in (content.replace(b"Ours", b"Mine"), content[:-1] + b"\x55", content + b"\0"):
        with pytest.raises(ModelError, match="altered"):
            read_model(written(saved, changed))


def test_a_newer_file_says_so(saved):
    with pytest.raises(ModelError, match="version 5, newer"):
        read_model(resealed(saved, lambda header, _: header.update(version=5, novelty=True)))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(position=st.integers(0, 3000) | st.integers(0, 10**6), flip=st.integers(1, 255))
def test_any_changed_byte_is_noticed(saved, position, flip):
    content = bytearray(saved.read_bytes())
    content[position % len(content)] ^= flip
    with pytest.raises(ModelError):
        read_model(written(saved, content))


def fill(name, value):
    return lambda _, arrays: arrays.update({name: np.full_like(arrays[name], value)})


def cut(name, part):
    return lambda _, arrays: arrays.update({name: arrays[name][part].copy()})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (fill("stage0.nodes", 64), "probe that is absent"),
        (fill("stage0.nodes", -1), "probe that is absent"),
        (fill("stage1.anchors", 5), "landmark that is absent"),
        (fill("confidence_head.anchors", -1), "landmark that is absent"),
        (fill("stage0.basis", np.nan), "not finite"),
        (fill("stage0.basis", 3e38), "absurdly large"),
        (cut("stage0.leaves", np.s_[:, :7]), "not a full tree"),
        (cut("stage0.leaves", np.s_[:3]), "nodes has the wrong shape"),
        (cut("stage0.basis", np.s_[:, :8]), "basis has the wrong shape"),
        (cut("mean_shape", np.s_[:4]), "mean shape has the wrong shape"),
        (cut("starts", np.s_[:0]), "starts"),
        (lambda _, arrays: arrays.pop("stage1.offsets"), "lacks"),
        (lambda header, _: header["contrast_groups"].update(stage0=48), "contrast groups"),
        (lambda header, _: header.update(start_stages=3), "after the last stage"),
        (lambda header, _: header["card"].update(mirror_pairs=[[0, 9]]), "mirror pairs"),
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_arrays(saved, change, cause):
    with pytest.raises(ModelError, match=cause):
        read_model(resealed(saved, change))


def test_a_network_that_is_none_or_does_not_fit_is_refused():
    with pytest.raises(ModelError, match="ONNX"):
        Aligner(random_model(network=replace(random_network(random_model()), graph=b"junk")))
    with pytest.raises(ModelError, match="does not fit"):
        Aligner(replace(random_model(5), network=Aligner("face68").model.network))


def test_a_failed_write_leaves_the_old_file(saved, tmp_path, monkeypatch):
    path = tmp_path / "model.facepin"
    path.write_bytes(b"old")

    def disk_full(_):
        raise OSError("disk full")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        write_model(read_model(saved), path)
    assert [(found.name, found.read_bytes()) for found in tmp_path.iterdir()] == [
        (path.name, b"old")
    ]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_file_of_an_earlier_format_gives_the_answers_that_it_first_gave(version, tmp_path):
    frozen = Path(__file__).with_name(f"format-{version}.facepin")
    expected = json.loads(frozen.with_suffix(".json").read_text())
    image = (np.arange(90 * 80).reshape(90, 80) ** 2 % 251).astype(np.uint8)
    write_model(read_model(frozen), tmp_path / "again.facepin")
    for path in (frozen, tmp_path / "again.facepin"):
        fits = Aligner(path).fit(image, expected["boxes"], point_scores=True)
        for key in ("landmarks", "scores", "point_scores"):
            np.testing.assert_allclose(getattr(fits, key), expected[key], atol=1e-4)


def test_retries_and_every_head_survive_the_file(tmp_path):
    rng, model = np.random.default_rng(0), random_model()
    model = replace(
        model,
        network=random_network(model),
        large_network=random_network(model, seed=1),
        calibration=np.vstack([model.calibration, model.calibration / 2]),
        retries=Retries(np.float32([[1, 0, 0.1, 0], [0, 1, 0, 0]]), 1, 0.1, 1, 2, 1),
        pupil_head=random_stage(rng, 68, 4),
        tight_box=(0.01, 0.02, 0.9),
        visibility_weight=0.5,
    )
    write_model(model, tmp_path / "m.facepin")
    image = rng.integers(0, 256, (80, 80), np.uint8)
    before, after, once = (
        Aligner(each).fit(image, [10, 10, 70, 70], point_scores=True, pupils=True)
        for each in (model, tmp_path / "m.facepin", replace(model, retries=None))
    )
    for key in ("landmarks", "scores", "point_scores", "pupils"):
        assert np.array_equal(getattr(before, key), getattr(after, key))
        assert not np.array_equal(getattr(before, key), getattr(once, key))

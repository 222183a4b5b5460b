import csv
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import label_files
from facepin.aligner import Aligner
from facepin.imaging import read_image
from facepin.model.file import write_model
from facepin.schemes import IBUG68
from facepin_trainer.datasets import ReadOptions, read_dataset
from random_models import random_model
from support import SAMPLE_BOX, SAMPLE_PHOTO, SHARED, needs_posix, needs_shared
from toy_data import HEIGHT, draw_leaves, trainer

NAMES = ["tip", "=1+1", "base & <stalk>", "p10", "p2", "é", "x", "a,b"]
MARK = "COMMENT=Model-labelled by facepin"
OUTPUTS = ["out.tps", "out.csv", "out.JSON", "out.xml", "out.pts"]


@pytest.fixture
def photos(tmp_path):
    draw_leaves(tmp_path / "photos", 3)
    return tmp_path / "photos"


def saved(folder, **card):
    write_model(random_model(8, card={"point_names": NAMES, **card}), folder / "m.facepin")
    return folder / "m.facepin"


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path, whole_image=True)


def landmarks(model, image, boxes=None):
    return Aligner(model).fit(read_image(image).pixels, boxes).landmarks


@pytest.mark.parametrize("name", OUTPUTS)
def test_whole_images_read_back_as_predicted(tmp_path, photos, model, capsys, name):
    (photos / "leaf1.jpg").rename(photos / "leaf1 & 'co', ä.jpg")
    out = tmp_path / "labels" / name
    assert trainer(capsys, "predict", model, photos, "--out", out)[0] == 0

    dataset = read_dataset([out], ReadOptions(images=photos if name == "out.pts" else None))
    images = sorted(photos.iterdir())
    assert [sample.image.resolve() for sample in dataset.samples] == images
    expected = np.vstack([landmarks(model, image) for image in images])
    assert_allclose(dataset.shapes(), expected, atol=0.5 if name == "out.xml" else 1e-3)
    topics = [finding.topic for finding in dataset.findings]
    assert topics == ([] if name == "out.pts" else ["these points are a model's guesses"])
    assert dataset.whole_image == (name != "out.pts")
    if name not in ("out.tps", "out.pts"):
        assert dataset.point_names == NAMES


@pytest.mark.parametrize("name", OUTPUTS)
def test_several_boxes_in_an_image(tmp_path, photos, capsys, name):
    model, boxes = saved(tmp_path), [(10, 20, 100, 120), (150, 100, 300, 220)]
    rows = "leaf0.jpg,10,20,100,120\nleaf0.jpg,150,100,300,220\nleaf1.jpg,,,,\nleaf2.jpg,,,,"
    (photos / "boxes.csv").write_text("file,x1,y1,x2,y2\n" + rows)
    status, _, err = trainer(capsys, "predict", model, photos, "--out", tmp_path / name)
    assert status == 0 and "nothing to label in the image (2)" in err

    dataset = read_dataset([tmp_path / name], ReadOptions(images=photos))
    assert_allclose(dataset.shapes(), landmarks(model, photos / "leaf0.jpg", boxes), atol=0.5)
    if name not in ("out.tps", "out.pts"):
        assert [sample.box for sample in dataset.samples] == boxes


def test_tps_keeps_its_y_axis_ids_and_scales(tmp_path, photos, model, capsys):
    listed, out = photos / "list.tps", photos / "out.tps"
    listed.write_text(
        "LM=0\nIMAGE=C:\\scans\\leaf2.jpg\nID=oak 7\nSCALE=0.01250\nLM=0\nIMAGE=leaf0.jpg\nID=9\n"
    )
    assert trainer(capsys, "predict", model, listed, "--out", out, "--scale", 0.5)[0] == 0
    lines = out.read_text().splitlines()
    x, y = landmarks(model, photos / "leaf2.jpg")[0, 0].tolist()
    assert lines[:2] == ["LM=8", f"{x:.3f} {HEIGHT - y:.3f}"]
    assert lines[9:12] == ["IMAGE=leaf2.jpg", "ID=oak 7", "SCALE=0.01250"]
    assert lines[22:] == ["IMAGE=leaf0.jpg", "ID=9", "SCALE=0.5", MARK]


def test_one_face_gives_one_pts_file(tmp_path, photos, model, capsys):
    trainer(capsys, "predict", model, photos / "leaf0.jpg", "--out", tmp_path / "one.pts")
    assert (tmp_path / "one.pts").read_text().startswith("version: 1\nn_points: 8\n")


def test_names_are_no_formulas_in_a_spreadsheet(photos, model, capsys):
    (photos / "leaf0.jpg").rename(photos / "=SUM(A1).jpg")
    trainer(capsys, "predict", model, photos, "--out", photos / "out.csv")
    header, first, *_ = csv.reader((photos / "out.csv").read_text("utf-8").splitlines())
    assert (header[3], first[0]) == ("'=1+1_x", "'=SUM(A1).jpg")
    assert read_dataset([photos / "out.csv"]).samples[0].image.name == "=SUM(A1).jpg"


def test_dlib_reads_the_parts_in_our_order(tmp_path, photos, model, capsys):
    dlib = pytest.importorskip("dlib")
    trainer(capsys, "predict", model, photos, "--out", tmp_path / "out.xml")
    dataset = dlib.image_dataset_metadata.load_image_dataset_metadata(str(tmp_path / "out.xml"))
    parts = [(point.x, point.y) for _, point in sorted(dataset.images[0].boxes[0].parts.items())]
    assert_allclose(parts, landmarks(model, photos / "leaf0.jpg")[0], atol=0.5)


@needs_posix
def test_a_bad_image_is_named_and_the_rest_are_written(tmp_path, photos, model, capsys):
    (photos / "leaf1.jpg").write_bytes(b"")
    shutil.copy(photos / "leaf0.jpg", photos / "a\nLM=0.jpg")
    status, _, err = trainer(capsys, "predict", model, photos, "--out", tmp_path / "out.tps")
    assert status == 1 and "leaf1.jpg" in err and "LM=0.jpg" in err
    assert (tmp_path / "out.tps").read_text().count("LM=") == 2


def test_existing_labels_are_kept(photos, model, capsys):
    shapes = draw_leaves(photos, 3)
    for out in (label_files.tps(photos, shapes), label_files.pts(photos, shapes)):
        status, _, err = trainer(capsys, "predict", model, photos, "--out", out)
        assert status == 1 and "--overwrite" in err
        assert_allclose(read_dataset([out]).shapes(), shapes)
        assert trainer(capsys, "predict", model, photos, "--out", out, "--overwrite")[0] == 0
        assert not np.allclose(read_dataset([out]).shapes(), shapes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "out.tps"], "needs boxes"),
        (["--out", "out.xls"], "must end in .tps"),
        (["--out", "out.csv", "--scale", "2"], "only TPS"),
        (["--out", "out.tps", "--point-scores"], ".csv or .json"),
    ],
)
def test_refusals(tmp_path, photos, capsys, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = trainer(capsys, "predict", saved(tmp_path), photos, *options)
    assert status == 1 and message in err
    assert not list(tmp_path.glob("out.*"))


@needs_shared
def test_a_detector_finds_the_boxes(tmp_path, capsys):
    detector, out = SHARED / "models/face_detection_yunet_2023mar.onnx", tmp_path / "out.json"
    trainer(capsys, "predict", saved(tmp_path), SAMPLE_PHOTO, "--detector", detector, "--out", out)
    (sample,) = read_dataset([out]).samples
    assert_allclose(sample.box, SAMPLE_BOX, atol=20)


TPS_WITH_MORE = (
    b"Leaves of Ume\xe5\nLM=0\nCURVES=1\nPOINTS=2\n70 95\n80,5 70\nIMAGE=C:\\scans\\leaf0.jpg\n"
    b"COMMENT=torn\nCOMMENT=wet\nLM=1\n5 6\nIMAGE=gone.jpg\n# lost\nID=b\n"
)


def test_a_tps_file_loses_nothing_when_it_is_rewritten(photos, model, capsys):
    path = photos / "list.tps"
    path.write_bytes(TPS_WITH_MORE)
    status, _, err = trainer(capsys, "predict", model, path, "--out", path, "--overwrite")
    assert status == 1 and "gone.jpg" in err
    points = landmarks(model, photos / "leaf0.jpg")[0].tolist()
    added = "LM=8\n" + "".join(f"{x:.3f} {HEIGHT - y:.3f}\n" for x, y in points)
    expected = TPS_WITH_MORE.replace(b"LM=0\n", added.encode())
    assert path.read_bytes() == expected.replace(b"wet\n", f"wet\n{MARK}\n".encode())


@pytest.mark.parametrize(
    ("records", "order"),
    [(["LM=0", "LM=0"], [0, 1]), (["LM=1\n220 80", "LM=1\n50 170"], [1, 0]), (["LM=0"], [0, 1])],
)
def test_records_of_one_image_each_get_their_own_object(tmp_path, photos, capsys, records, order):
    model, boxes = saved(tmp_path), [(10, 20, 100, 120), (150, 100, 300, 220)]
    (photos / "boxes.csv").write_text("leaf0,10,20,100,120\nleaf0,150,100,300,220")
    (photos / "a.tps").write_text("".join(f"{each}\nIMAGE=leaf0.jpg\n" for each in records))
    trainer(capsys, "predict", model, photos / "a.tps", "--out", photos / "b.tps")
    expected = landmarks(model, photos / "leaf0.jpg", boxes)[order]
    assert_allclose(read_dataset([photos / "b.tps"]).shapes(), expected, atol=1e-3)


def test_the_table_of_boxes_is_never_replaced(tmp_path, photos, capsys):
    table = photos / "boxes.csv"
    table.write_text("file,x1,y1,x2,y2,notes\nleaf0.jpg,10,20,100,120,torn")
    status, _, err = trainer(
        capsys, "predict", saved(tmp_path), photos, "--out", table, "--overwrite"
    )
    assert status == 1 and "an input" in err and table.read_text().endswith("torn")


def test_point_scores(tmp_path, capsys):
    (tmp_path / "b.csv").write_text(",".join(map(str, (SAMPLE_PHOTO.name, *SAMPLE_BOX))))
    (face,) = Aligner("face68-open").align(
        read_image(SAMPLE_PHOTO).pixels, [SAMPLE_BOX], point_scores=True
    )
    for out in ("out.csv", "out.json"):
        options = ("--boxes", tmp_path / "b.csv", "--point-scores", "--out", tmp_path / out)
        assert trainer(capsys, "predict", "face68-open", SAMPLE_PHOTO, *options)[0] == 0
        assert_allclose(read_dataset([tmp_path / out]).shapes()[0], face.landmarks, atol=1e-3)
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    in_table = [float(row[f"{name}_score"]) for name in IBUG68.point_names]
    (annotation,) = json.loads((tmp_path / "out.json").read_text())["annotations"]
    assert_allclose([in_table, annotation["keypoint_scores"]], [face.point_scores] * 2, atol=1e-3)


def test_a_face_model_finds_its_own_faces_unless_told_not_to(tmp_path, capsys):
    arguments = ("predict", "face68-open", SAMPLE_PHOTO, "--out", tmp_path / "out.json")
    status, _, err = trainer(capsys, *arguments, "--detector", "none")
    assert status == 1 and "needs boxes" in err
    assert trainer(capsys, *arguments)[0] == 0
    (sample,) = read_dataset([tmp_path / "out.json"]).samples
    assert_allclose(sample.box, SAMPLE_BOX, atol=25)

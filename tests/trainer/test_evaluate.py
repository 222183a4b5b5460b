import json
import re
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest

import label_files
from browsers import chromium
from facepin.aligner import Aligner
from facepin.imaging import decode_image, read_image
from facepin.model.file import write_model
from facepin.schemes import IBUG68
from random_models import random_model
from support import SAMPLE_PHOTO
from toy_data import draw_leaves, schematic_face, trainer, varied


def saved(path, **arguments):
    write_model(random_model(**arguments), path)
    return path


@pytest.fixture
def faces(tmp_path):
    draw_leaves(tmp_path / "data", 4)
    shapes = varied(schematic_face(), 4).round(2)
    label_files.pts(tmp_path / "data", shapes)
    return shapes


def evaluated(capsys, *arguments):
    status, out, err = trainer(capsys, "evaluate", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def distances(model, folder, truth, boxes):
    images = (read_image(folder / f"leaf{n}.jpg").pixels for n in range(len(truth)))
    found = [Aligner(model).align(*each)[0].landmarks for each in zip(images, boxes, strict=True)]
    return np.linalg.norm(found - truth, axis=2)


@pytest.mark.parametrize("boxes_file", [None, "other.csv"])
def test_the_measures_are_those_of_the_papers(tmp_path, faces, capsys, boxes_file):
    model, data = saved(tmp_path / "m.facepin"), tmp_path / "data"
    boxes, options = np.hstack([faces.min(axis=1), faces.max(axis=1)]), []
    if boxes_file:
        boxes, options = [(40, 30, 250, 220)] * 4, ["--boxes", boxes_file]
        rows = [f"leaf{n}.jpg,40,30,250,220" for n in range(4)]
        (data / boxes_file).write_text("\n".join(["file,x1,y1,x2,y2", *rows]))
    pixels = distances(model, data, faces, boxes).mean(axis=1)
    ocular = 100 * pixels / np.linalg.norm(faces[:, 36] - faces[:, 45], axis=1)
    pupils = np.linalg.norm(faces[:, 36:42].mean(axis=1) - faces[:, 42:48].mean(axis=1), axis=1)
    threshold = np.median(ocular)

    (result,) = evaluated(capsys, model, data, "--threshold", threshold, *options)["models"]
    assert result["errors"]["inter-ocular"] == pytest.approx(
        {
            "samples": 4,
            "mean_percent": ocular.mean(),
            "median_percent": threshold,
            "auc": np.maximum(0, 1 - ocular / threshold).mean(),
            "failure_rate_percent": 50,
        },
        abs=0.01,
    )
    inter_pupil = result["errors"]["inter-pupil"]["mean_percent"]
    assert inter_pupil == pytest.approx(100 * (pixels / pupils).mean(), abs=0.01)
    assert result["worst"][0]["image"].endswith(f"leaf{ocular.argmax()}.jpg")
    assert f"{ocular.mean():.2f}" in trainer(capsys, "evaluate", model, data, *options)[1]


def test_things_without_eyes_or_boxes(tmp_path, capsys):
    shapes = draw_leaves(tmp_path, 3)
    shapes[0, 1] = np.nan
    model = saved(tmp_path / "m.facepin", points=8, card={"whole_image": True})
    pixels = np.nanmean(distances(model, tmp_path, shapes, [None] * 3), axis=1)
    diagonals = np.linalg.norm(np.nanmax(shapes, axis=1) - np.nanmin(shapes, axis=1), axis=1)
    lengths = np.linalg.norm(shapes[:, 0] - shapes[:, 5], axis=1)

    results = evaluated(capsys, model, label_files.tps(tmp_path, shapes), "--normaliser", "0,5")
    errors = {name: each["mean_percent"] for name, each in results["models"][0]["errors"].items()}
    expected = {"point 0 to 5": (pixels / lengths).mean(), "diagonal": (pixels / diagonals).mean()}
    assert errors == pytest.approx({name: 100 * expected[name] for name in expected}, abs=0.01)


def test_models_are_compared_on_the_points_that_they_share(tmp_path, faces, capsys):
    face = saved(tmp_path / "face.facepin")
    eyes = saved(tmp_path / "e.facepin", points=12, card={"point_names": IBUG68.point_names[36:48]})
    both = evaluated(capsys, face, tmp_path / "data", "--compare", eyes)
    alone = evaluated(capsys, face, tmp_path / "data", "--points", "36-47")
    assert (both["points"], both["normaliser"]) == (12, "inter-ocular")
    assert both["models"][0] == alone["models"][0]
    assert list(both["models"][1]["point_errors_percent"]) == IBUG68.point_names[36:48]


def test_the_report_is_one_file_in_which_names_stay_text(tmp_path, capsys):
    name = "<img src=x> $\\b$"
    shapes = draw_leaves(tmp_path, 3)
    card = {"point_names": [name, *"abcdefg"]}
    first = saved(tmp_path / "<b>one.facepin", points=8, card=card)
    second = saved(tmp_path / "_two.facepin", points=8, card=card, seed=1)
    table = label_files.deeplabcut(tmp_path, shapes)
    text = table.read_text()
    for index, point in enumerate(card["point_names"]):
        text = text.replace(f"part{index}", point)
    table.write_text(text)
    report = tmp_path / "report.html"
    assert (
        trainer(capsys, "evaluate", first, table, "--compare", second, "--report", report)[0] == 0
    )

    page = report.read_text(encoding="utf-8")
    assert "<b>one" not in page and "&lt;b&gt;one" in page and "&lt;img src=x&gt;" in page
    sources = re.findall(r'<img src="([^"]*)"', page)
    assert len(sources) == page.count("<img") == 2 + 2 * 3
    curves, points, *cases = (b64decode(source.split("base64,")[1]) for source in sources)
    assert {"<b>one", "_two"} <= set(ElementTree.fromstring(curves).itertext())
    assert name in ElementTree.fromstring(points).itertext()
    assert all(decode_image(case).width == 280 for case in cases)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (8, [], "has 8 points"),
        (68, ["--normaliser", "nose"], "use inter-ocular, inter-pupil, diagonal"),
        (68, ["--report", "labels.tps"], ".html"),
        (68, ["--threshold", "0"], "above 0"),
        (68, ["other.facepin"], "--compare"),
    ],
)
def test_refusals(tmp_path, faces, capsys, points, options, message):
    model = saved(tmp_path / "m.facepin", points=points)
    status, _, err = trainer(capsys, "evaluate", model, tmp_path / "data", *options)
    assert status == 1 and message in err


def test_a_missing_image_is_not_dropped_silently(tmp_path, faces, capsys):
    (tmp_path / "data/leaf1.jpg").unlink()
    arguments = ("evaluate", saved(tmp_path / "m.facepin"), tmp_path / "data", "--json")
    assert trainer(capsys, *arguments)[:2] == (1, "")
    _, out, err = trainer(capsys, *arguments, "--skip-bad")
    assert json.loads(out)["samples"] == 3 and "leaf1.pts" in err


def test_a_single_point_is_measured_against_its_box(tmp_path, capsys):
    model, data = saved(tmp_path / "m.facepin", points=1), tmp_path / "data"
    draw_leaves(data, 4)
    truth = np.array([[[100.0 + n, 90]] for n in range(4)])
    label_files.pts(data, truth)
    rows = [f"leaf{n}.jpg,40,30,160,190" for n in range(4)]
    (data / "boxes.csv").write_text("\n".join(["file,x1,y1,x2,y2", *rows]))
    pixels = distances(model, data, truth, [(40, 30, 160, 190)] * 4).mean()
    (result,) = evaluated(capsys, model, data)["models"]
    assert result["errors"]["box diagonal"]["mean_percent"] == pytest.approx(pixels / 2, rel=1e-3)


def test_each_points_error_in_pixels_and_in_the_datas_units(tmp_path, capsys):
    shapes = draw_leaves(tmp_path, 3)
    model = saved(tmp_path / "m.facepin", points=8, card={"whole_image": True})
    path = label_files.tps(tmp_path, shapes)
    path.write_text(path.read_text().replace("0.0250", "2", 1).replace("0.0250", "", 1))
    pixels = distances(model, tmp_path, shapes, [None] * 3)
    units = (2 * pixels[0] + 0.025 * pixels[2]) / 2

    (result,) = evaluated(capsys, model, path)["models"]
    assert list(result["point_errors_pixels"].values()) == pytest.approx(
        pixels.mean(axis=0), abs=1e-3
    )
    assert list(result["point_errors_units"].values()) == pytest.approx(units, rel=1e-3)
    assert result["mean_units"] == pytest.approx(units.mean(), rel=1e-3)
    last = trainer(capsys, "evaluate", model, path)[1].splitlines()[-1]
    assert last.split()[2:] == [f"{pixels[:, 7].mean():.2f}", f"{units[7]:.3g}"]
    (unscaled,) = evaluated(capsys, model, label_files.coco(tmp_path, shapes))["models"]
    assert unscaled["mean_units"] is unscaled["point_errors_units"] is None


@pytest.mark.parametrize("name", ["report.txt", "folder.html"])
def test_a_bad_report_path_fails_before_anything_is_read(tmp_path, capsys, name):
    (tmp_path / "folder.html").mkdir()
    status, out, err = trainer(
        capsys, "evaluate", "no-model", "no-data", "--report", tmp_path / name
    )
    assert (status, out) == (1, "") and name in err


def test_evaluate_measures_what_predict_gives_at_the_same_effort(tmp_path, capsys, monkeypatch):
    efforts, fit = [], Aligner.fit

    def noting_effort(*arguments, **options):
        efforts.append(options["effort"])
        return fit(*arguments, **options)

    monkeypatch.setattr(Aligner, "fit", noting_effort)
    (tmp_path / "b.csv").write_text(f"{SAMPLE_PHOTO.name},190,80,280,180")
    options = ("--boxes", tmp_path / "b.csv", "--effort", "best", "--out", tmp_path / "out.json")
    assert trainer(capsys, "predict", "face68-open", SAMPLE_PHOTO, *options)[0] == 0
    (result,) = evaluated(capsys, "face68-open", tmp_path / "out.json", "--effort", "best")[
        "models"
    ]
    assert result["mean_pixels"] < 0.002 and efforts == ["best", "best"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_shows_every_result_on_a_phone(tmp_path, faces, capsys):
    report, model = tmp_path / "report.html", saved(tmp_path / f"{'long' * 20}.facepin")
    assert trainer(capsys, "evaluate", model, tmp_path / "data", "--report", report)[0] == 0
    with chromium(tmp_path) as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(report.as_uri())
        cells = [cell.bounding_box() for cell in page.locator(".summary td").all()]
        assert len(cells) == 16 and max(cell["x"] + cell["width"] for cell in cells) <= 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.get_by_text("scroll sideways").is_visible()

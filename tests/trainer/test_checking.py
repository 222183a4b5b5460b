import io
import shutil
from itertools import combinations

import cv2
import numpy as np
import pytest

import label_files
from facepin.imaging import read_image
from facepin_trainer.checks.checking import require_usable
from facepin_trainer.checks.outliers import find_outliers
from facepin_trainer.datasets import DatasetError, read_dataset
from toy_data import draw_leaves, schematic_face, trainer, varied


@pytest.fixture
def shapes(tmp_path):
    return draw_leaves(tmp_path, 20)


def test_clean_data(tmp_path, shapes, capsys):
    shapes[3, 2] = np.nan
    status, out, _ = trainer(capsys, "check", label_files.tps(tmp_path, shapes))
    assert status == 0
    for line in ("samples: 20", "images found: 20", "points: 8", "missing points: 1", "Nothing is"):
        assert line in out
    assert len(list(tmp_path.iterdir())) == 21, "no picture is written unasked"


def test_doubtful_labels_are_named_and_drawn_first(tmp_path, shapes, capsys):
    shapes[2, [3, 6]] = shapes[2, [6, 3]]
    shapes[4, :, 0] = 320 - shapes[4, :, 0]
    shapes[6, 5] = (400, 100)
    shapes[9] = shapes[8]
    shutil.copy(tmp_path / "leaf8.jpg", tmp_path / "leaf9.jpg")
    folder, sheet = label_files.pts(tmp_path, shapes), tmp_path / "sheet.png"
    status, out, _ = trainer(capsys, "check", folder, "--sheet", sheet)

    assert status == 0
    assert "(leaf2.jpg) seems to have points 3 and 6 swapped" in out
    assert "(leaf4.jpg) seems mirrored" in out
    assert "(leaf6.jpg) has point 5 out of place" in out
    assert "far from the rest (3)" in out
    assert "leaf6.pts:1 has 1 outside 320 x 240" in out
    assert f"leaf9.pts:1 repeats {tmp_path / 'leaf8.pts'}" in out
    captions = read_image(sheet, colour=True).pixels[299, 279::280]
    assert (captions[:, 0] == 170).tolist() == [True] * 4 + [False] * 2


def test_every_fault_is_listed_at_once_and_can_be_skipped(tmp_path, shapes, capsys):
    label_files.pts(tmp_path, shapes)
    label_files.pts(tmp_path, shapes[:1, :7])
    (tmp_path / "leaf1.jpg").unlink()
    (tmp_path / "leaf2.jpg").write_text("not a picture")
    (tmp_path / "leaf3.pts").write_text("{\n1 2 3\n}")
    faults = ("leaf0.pts:1 has 7", "leaf1.pts:1 leaf1", "leaf2.jpg", "leaf3.pts:2")

    status, out, err = trainer(capsys, "check", tmp_path)
    assert status == 1 and "--skip-bad" in err
    assert all(fault in out for fault in faults) and out.count("error: ") == 4
    with pytest.raises(DatasetError, match="3 more errors"):
        require_usable(read_dataset([tmp_path]), io.StringIO())

    status, out, _ = trainer(capsys, "check", tmp_path, "--skip-bad")
    assert status == 0 and "samples: 16" in out
    assert all(fault in out for fault in faults) and out.count("left out: ") == 4


def test_a_misspelt_name_and_a_point_that_nobody_labelled(tmp_path, shapes, capsys):
    path = label_files.dlib_xml(tmp_path, shapes)
    path.write_text(path.read_text().replace("name='7'", "name='seven'", 1))
    assert "labels.xml:5 'seven' is in 1 of 20" in trainer(capsys, "check", path)[1]

    shapes[:, 4] = np.nan
    path = label_files.tps(tmp_path, shapes)
    status, _, err = trainer(capsys, "check", path)
    assert status == 1 and "point 4" in err and "--points" in err
    assert trainer(capsys, "check", path, "--points", "0-3,5-7")[0] == 0


def test_long_lists_are_cut_unless_all_are_asked_for(tmp_path, shapes, capsys):
    path = label_files.tps(tmp_path, shapes)
    path.write_text(path.read_text().replace("IMAGE=leaf", "IMAGE=\x1b[2Jgone"))
    assert "and 15 more" in trainer(capsys, "check", path)[1]
    _, out, err = trainer(capsys, "check", path, "--all")
    assert out.count("gone") == 20 and "\x1b" not in out + err


def test_turned_and_partly_labelled_shapes_are_no_outliers():
    shapes = varied(schematic_face(), 60)
    shapes[0] = shapes[0, :, ::-1] * (1, -1)
    shapes[1, 5:] = np.nan
    assert find_outliers(shapes) == []


def test_the_sheet_gives_each_of_32_named_points_a_mark_of_its_own(tmp_path, capsys, monkeypatch):
    draw_leaves(tmp_path, 2)
    table = label_files.deeplabcut(tmp_path, varied(schematic_face()[36:], 2))
    written, put_text = [], cv2.putText

    def noting_place(image, text, origin, font, scale, *style):
        (width, height), _ = cv2.getTextSize(text, font, scale, 1)
        written.append((text, image.shape, (origin[0], origin[1] - height, width, height)))
        put_text(image, text, origin, font, scale, *style)

    monkeypatch.setattr(cv2, "putText", noting_place)
    assert trainer(capsys, "check", table, "--sheet", tmp_path / "sheet.png")[0] == 0
    marks = [(text, place) for text, shape, place in written if shape == (280, 280, 3)][:32]
    for (_, first), (_, second) in combinations(marks, 2):
        assert not cv2.rectangleIntersectionArea(first, second) > first[2] * first[3] / 4
    legend = {text for text, _, _ in written}
    assert all(f"{text}  part{n}" in legend for n, (text, _) in enumerate(marks))

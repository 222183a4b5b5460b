import csv
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from facepin.aligner import Aligner
from facepin.derived.crops import crop_faces
from facepin.detection import Detector
from facepin.imaging import read_image
from facepin.model.file import write_model
from facepin.pipeline.options import parse_options
from facepin.pipeline.pipeline import Pipeline
from facepin.pipeline.result import to_json
from facepin.threads import map_in_order
from random_models import random_model
from sample_images import difference
from support import SAMPLE_BOX

pytestmark = pytest.mark.usefixtures("photos")
BOX = "--box 178,74,270,172"
ALL = "align photos --boxes photos/boxes.csv"


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_line_is_the_service_result_with_the_file_name(facepin, model_file):
    status, out, err = facepin(f"align photos/a.jpg {BOX} --box -5,0,90,90 --include pose,eyes")
    options = parse_options({"boxes": [SAMPLE_BOX, (-5, 0, 90, 90)], "include": "pose,eyes"})
    expected = Pipeline([Aligner(model_file)]).align(Path("photos/a.jpg").read_bytes(), options)
    assert (status, err) == (0, "")
    assert lines(out) == [{"file": "photos/a.jpg", **json.loads(to_json(expected))}]


def test_a_folder_takes_its_boxes_from_a_table(facepin):
    status, out, err = facepin(ALL)
    assert [(line["file"], len(line["faces"])) for line in lines(out)] == [
        ("photos/a.jpg", 1),
        ("photos/trip/b.png", 2),
        ("photos/trip/c.bmp", 0),
    ]
    assert (status, err) == (0, "3 images, 3 faces, 0 failed\n")
    assert facepin("align --boxes photos/boxes.csv --jobs 1")[1] == out


def test_bad_images_fail_alone_and_set_the_status(facepin, photos):
    (photos / "a.jpg").write_bytes((photos / "a.jpg").read_bytes()[:5000])
    shutil.copy(photos / "trip/c.bmp", photos / "unlisted.bmp")
    status, out, err = facepin("align photos missing.jpg --boxes photos/boxes.csv --detector none")
    codes = [line.get("error", {}).get("code") for line in lines(out)]
    assert codes == ["unreadable-image", None, None, "bad-box", "file-error"]
    assert status == 1
    assert "photos/a.jpg: the JPEG image is truncated" in err
    assert "missing.jpg: No such file or directory" in err
    assert "3 failed" in err


def test_csv_has_the_numbers_of_the_json(facepin):
    include = "--include pose,eyes,five_points,point_scores"
    face = lines(facepin(f"{ALL} {include}")[1])[1]["faces"][1]
    assert facepin(f"{ALL} {include} --out results/faces.csv")[:2] == (0, "")
    rows = list(csv.DictReader(io.StringIO(Path("results/faces.csv").read_text()), strict=True))
    assert [row["face"] for row in rows] == ["1", "1", "2", ""]
    expected = {
        "y1": 10.5,
        "score": face["score"],
        "inner_lips_7_y": face["landmarks"][67][1],
        "roll": face["pose"]["roll"],
        "mouth_opening": face["eyes"]["mouth"],
        "x_of_nose": face["five_points"][2][0],
        "inner_lips_7_score": face["point_scores"][67],
    }
    assert {name: float(rows[2][name]) for name in expected} == expected
    assert {path.name for path in Path("results").iterdir()} == {"faces.csv", ".faces.csv.record"}


def test_result_files_say_which_model_and_detector_made_them(facepin, model_file):
    shutil.copy("photos/a.jpg", "photos/new.jpg")
    model, detector = Aligner(model_file).version, Detector().version
    table = list(csv.DictReader(io.StringIO(facepin(f"{ALL} --format csv")[1])))
    for boxed, detected in (lines(facepin(ALL)[1])[:2], table[:2]):
        assert boxed["model_version"] == detected["model_version"] == model
        assert not boxed.get("detector_version") and detected["detector_version"] == detector


def test_a_name_stays_text_in_a_spreadsheet_and_the_csv_serves_as_boxes(facepin):
    shutil.copy("photos/a.jpg", "=1+1.jpg")
    facepin(f"align =1+1.jpg {BOX} --out faces.csv")
    assert Path("faces.csv").read_text().splitlines()[1].startswith("'=1+1.jpg,")
    assert facepin("align --boxes faces.csv") == facepin(f"align =1+1.jpg {BOX}")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such file names")
def test_a_name_that_is_not_utf8_is_still_reported(facepin):
    Path("odd").mkdir()
    shutil.copy("photos/a.jpg", os.fsdecode(b"odd/caf\xe9.jpg"))
    Path(os.fsdecode(b"odd/d\xe9j\xe0.jpg")).touch()
    files = [line["file"] for line in lines(facepin(f"align odd {BOX} --crops crops")[1])]
    assert files == ["odd/caf\\xe9.jpg", "odd/d\\xe9j\\xe0.jpg"]


def test_pts_files_count_from_one_and_keep_existing_labels(facepin):
    landmarks = lines(facepin(ALL)[1])[0]["faces"][0]["landmarks"]
    assert facepin(f"{ALL} --format pts --out labels")[:2] == (0, "")
    names = sorted(str(path) for path in Path("labels").rglob("*.pts"))
    assert names == ["labels/a.pts", "labels/trip/b_1.pts", "labels/trip/b_2.pts"]
    text = Path("labels/a.pts").read_text().splitlines()
    assert text[:3] + text[-1:] == ["version: 1", "n_points: 68", "{", "}"]
    assert np.loadtxt(text[3:-1]) - 1 == pytest.approx(np.array(landmarks), abs=1e-3)

    Path("labels/a.pts").write_text("corrected")
    status, _, err = facepin(f"{ALL} --format pts --out labels")
    assert (status, Path("labels/a.pts").read_text()) == (1, "corrected")
    assert "--overwrite" in err
    assert facepin(f"{ALL} --format pts --out labels --overwrite")[0] == 0


def test_crops_and_drawings_do_not_change_the_points(facepin):
    plain = lines(facepin(ALL)[1])[0]["faces"][0]
    face = lines(facepin(f"{ALL} --crops crops --size 64 --draw drawn")[1])[0]["faces"][0]
    assert face["landmarks"] == plain["landmarks"]
    photo = read_image(Path("photos/a.jpg"), colour=True).pixels
    [crop] = crop_faces(photo, np.float32(face["landmarks"]), size=64)
    assert difference(read_image(Path(face["crop"]["file"]), colour=True).pixels, crop.image) == 0
    assert face["crop"]["matrix"] == pytest.approx(crop.matrix)
    drawn = read_image(Path("drawn/a.landmarks.jpg"), colour=True).pixels
    assert difference(drawn[74:172, 178:270], photo[74:172, 178:270]) > 10
    assert difference(drawn[300:], photo[300:]) < 3
    assert Path("crops/trip/b.face2.png").exists()


def test_images_with_one_stem_get_their_own_files(facepin):
    shutil.copy("photos/a.jpg", "photos/a.jpeg")
    assert facepin(f"align photos/a.jpg photos/a.jpeg {BOX} --format pts --out labels")[0] == 0
    assert sorted(path.name for path in Path("labels").glob("a*")) == ["a.jpeg.pts", "a.jpg.pts"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("align photos --detector none", "no detector"),
        (f"align {BOX}", "name some images"),
        (f"align photos {BOX} --include smile", "include"),
        (f"align photos {BOX} --include regions --format csv", "no columns"),
        (f"align photos {BOX} --out faces.xlsx", ".jsonl or .csv"),
        (f"align photos {BOX} --format pts", "--out FOLDER"),
        (f"align photos {BOX} --draw one.png", "name a folder"),
        (f"align photos {BOX} --model absent", "unknown model"),
        ("align photos --box 1,2,3", "four numbers"),
        ("align photos --boxes absent.csv", "absent.csv: No such file"),
        ("align photos/a.jpg --box 0.1,0.1,0.5,0.5", "relative"),
        (f"{ALL} --out photos/boxes.csv", "would replace an input"),
        (f"align photos/a.jpg {BOX} --draw photos/a.jpg --overwrite", "would replace an input"),
        (f"align --draw photos/trip/b.png photos/a.jpg {BOX}", "exists already"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(facepin, photos, command, cause):
    before = {path: path.read_bytes() for path in photos.parent.rglob("*.*")}
    status, _, err = facepin(command)
    assert status == 1
    assert cause in err
    assert err.count("\n") == 1
    assert {path: path.read_bytes() for path in photos.parent.rglob("*.*")} == before


def test_images_without_a_row_go_to_the_detector(facepin):
    shutil.copy("photos/a.jpg", "photos/new.jpg")
    listed, detected, *_ = lines(facepin(ALL)[1])
    assert listed["faces"][0]["box"] == list(SAMPLE_BOX)
    assert detected["faces"][0]["box"] == pytest.approx(SAMPLE_BOX, abs=20)


def test_a_missing_row_is_an_error_for_a_model_that_may_not_be_of_faces(facepin):
    write_model(random_model(points=12), Path("wings.facepin"))
    shutil.copy("photos/a.jpg", "photos/new.jpg")
    status, _, err = facepin(f"{ALL} --model wings.facepin")
    assert status == 1 and "no row for this image" in err


def test_work_runs_only_a_little_ahead_of_the_output():
    taken = []
    results = map_in_order(str, (taken.append(item) or item for item in range(1000)), 2)
    assert next(results) == "0"
    assert len(taken) < 100
    assert list(results) == [str(item) for item in range(1, 1000)]


def test_redirected_errors_are_not_mixed_with_a_progress_bar(facepin):
    status, _, err = facepin(f"align photos/a.jpg absent.jpg {BOX}")
    error, summary = err.splitlines()
    assert status == 1 and error.startswith("facepin: absent.jpg: ")
    assert summary == "2 images, 1 face, 1 failed"

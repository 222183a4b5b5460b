"""Running `facepin align` again, over what earlier runs have left, loses nothing."""

import csv
import io
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from full_disk import room_for

pytestmark = pytest.mark.usefixtures("photos")
BOX = "--box 178,74,270,172"
ALL = "align photos --boxes photos/boxes.csv --jobs 1"
either_format = pytest.mark.parametrize("out", ["faces.csv", "faces.jsonl"])


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_bytes().decode(), newline="")))


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("[!.]*.*"))


@pytest.fixture
def reading(monkeypatch):
    """Lists the images that are read. `on` maps a name to a call that comes before its reading."""

    class Reading(list):
        pass

    seen, read_bytes = Reading(), Path.read_bytes
    seen.on = {}

    def spy(path):
        if path.parts[0] == "photos" and threading.current_thread() != threading.main_thread():
            seen.append(path.name)
            seen.on.pop(path.name, int)()
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", spy)
    return seen


def ctrl_c():
    raise KeyboardInterrupt


@either_format
@pytest.mark.parametrize("folder", ["", "photos/made/"])
def test_the_same_command_again_changes_nothing(facepin, out, folder):
    command = f"{ALL} --out {out} --crops {folder}crops --draw {folder}drawn"
    assert facepin(command)[0] == 0
    before = everything()
    assert facepin(command)[0] == 0
    assert everything() == before


def test_a_file_in_the_way_stops_the_run_before_anything_is_written(facepin):
    Path("crops/trip").mkdir(parents=True)
    Path("crops/trip/b.face2.png").write_text("mine")
    before = everything()
    status, _, err = facepin(f"{ALL} --out faces.csv --crops crops")
    assert status == 1 and "b.face2.png exists already" in err
    assert everything() == before


@either_format
def test_an_interrupted_rerun_keeps_both_the_partial_and_the_previous_file(facepin, reading, out):
    command, draft = (
        f"{ALL} --out {out} --crops crops --overwrite",
        out.replace(".", ".unfinished."),
    )
    facepin(command)
    finished = everything()
    reading.on["c.bmp"] = ctrl_c
    assert facepin(command)[0] == 130
    partial = Path(draft).read_bytes()
    assert b"b.png" in partial
    reading.on["c.bmp"] = ctrl_c
    assert facepin(command)[0] == 130
    assert Path(draft).read_bytes() == partial
    assert Path(out).read_bytes() == finished[Path(out)]
    assert facepin(command)[0] == 0
    assert everything() == finished


@either_format
def test_resume_does_only_the_rest_even_after_a_torn_line(facepin, reading, out):
    command, draft = (
        f"{ALL} --out {out} --crops crops --draw drawn",
        out.replace(".", ".unfinished."),
    )
    facepin(command)
    finished = everything()
    Path(out).unlink()
    reading.on["c.bmp"] = ctrl_c
    assert facepin(f"{command} --overwrite")[0] == 130
    Path(draft).write_bytes(Path(draft).read_bytes()[:-50])
    status, _, err = facepin(f"{command} --resume --size 64")
    assert status == 1 and "other options" in err
    assert facepin(f"{command} --resume")[0] == 0
    assert everything() == finished

    reading.clear()
    assert "3 were done already" in facepin(f"{command} --resume")[2]
    assert not reading
    Path("crops/trip/b.face2.png").unlink()
    Path("drawn/trip/c.landmarks.jpg").unlink()
    assert facepin(f"{command} --resume")[0] == 0
    assert set(reading) == {"b.png", "c.bmp"}
    assert everything() == finished


def test_resume_skips_what_an_interrupted_run_finished(facepin, reading):
    reading.on["c.bmp"] = ctrl_c
    facepin(f"{ALL} --out faces.csv")
    reading.clear()
    assert facepin(f"{ALL} --out faces.csv --resume")[0] == 0
    assert "a.jpg" not in reading
    assert Path("faces.csv").read_text() == facepin(f"{ALL} --format csv")[1]


@either_format
def test_resume_redoes_an_image_whose_file_or_boxes_changed(facepin, photos, reading, out):
    facepin(f"{ALL} --out {out}")
    table = photos / "boxes.csv"
    table.write_text(table.read_text().replace("178", "170"))
    os.utime(photos / "trip/c.bmp", (2**32, 2**32))
    reading.clear()
    assert facepin(f"{ALL} --out {out} --resume")[0] == 0
    assert reading == ["a.jpg", "c.bmp"]
    assert Path(out).read_text() == facepin(f"{ALL} --format {Path(out).suffix[1:]}")[1]


def replace_by_older(image):
    image.write_bytes(Path("photos/trip/c.bmp").read_bytes())
    os.utime(image, (1, 1))


@pytest.mark.parametrize("output", ["--out faces.csv --crops made", "--out made --format pts"])
def test_resume_redoes_an_image_that_was_replaced_by_an_older_file(facepin, photos, output):
    command = f"align photos --box 9,9,90,90 {output}"
    facepin(command)
    replace_by_older(photos / "a.jpg")
    assert facepin(f"{command} --resume")[0] == 0
    [a], [c] = Path("made").glob("a.*"), Path("made").glob("trip/c.*")
    assert a.read_bytes() == c.read_bytes()


def test_resume_redoes_an_image_that_was_replaced_during_the_run(facepin, photos, reading):
    reading.on["b.png"] = lambda: shutil.copy(photos / "trip/c.bmp", photos / "a.jpg")
    command = "align photos --box 9,9,90,90 --jobs 1"
    facepin(f"{command} --out faces.jsonl")
    assert facepin(f"{command} --out faces.jsonl --resume")[0] == 0
    assert Path("faces.jsonl").read_text() == facepin(command)[1]


@either_format
def test_a_stricter_option_drops_faces_only_on_request(facepin, out):
    facepin(f"{ALL} --out {out}")
    before = Path(out).read_bytes()
    status, _, err = facepin(f"{ALL} --out {out} --min-score 1")
    assert status == 1 and "0 faces where there were 2" in err
    assert Path(out).read_bytes() == before
    assert facepin(f"{ALL} --out {out} --min-score 1 --overwrite")[0] == 0
    assert len(Path(out).read_bytes()) < len(before)


@either_format
def test_a_value_corrected_by_hand_is_undone_only_on_request(facepin, photos, out):
    command = f"{ALL} --out {out}"
    facepin(command)
    made = Path(out).read_text()
    Path(out).write_text(corrected := made.replace("178.0", "177.5"))
    status, _, err = facepin(command)
    assert status == 1 and "corrected result for photos/a.jpg" in err
    assert facepin(f"{command} --resume")[0] == 0
    os.utime(photos / "a.jpg", (1, 1))
    status, _, err = facepin(f"{command} --resume")
    assert status == 1 and "corrected by hand" in err
    assert Path(out).read_text() == corrected
    assert facepin(f"{command} --overwrite")[0] == 0
    assert Path(out).read_text() == made


def test_resume_adds_to_a_table_that_a_spreadsheet_sorted_and_saved(facepin, photos):
    facepin(f"{ALL} --out faces.csv")
    before = rows("faces.csv")
    header, a, b1, b2, c = Path("faces.csv").read_text().splitlines()
    Path("faces.csv").write_bytes("\r\n".join([header, b1, c, b2, a]).encode("utf-8-sig"))
    shutil.copy(photos / "a.jpg", photos / "z.jpg")
    assert facepin(f"{ALL} --out faces.csv --resume")[0] == 0
    assert rows("faces.csv")[:-1] == before


def test_a_correction_made_during_the_run_stays(facepin, reading):
    facepin(f"{ALL} --out faces.csv")
    corrected = Path("faces.csv").read_text().replace("178.0", "177.25")
    reading.on["b.png"] = lambda: Path("faces.csv").write_text(corrected)
    assert "edited during the run" in facepin(f"{ALL} --out faces.csv")[2]
    assert Path("faces.csv").read_text() == corrected


def test_the_same_name_in_another_working_folder_is_another_image(facepin, monkeypatch):
    facepin("align photos/a.jpg --box 9,9,90,90 --out faces.csv")
    Path("day2/photos").mkdir(parents=True)
    shutil.copy("photos/trip/c.bmp", "day2/photos/a.jpg")
    monkeypatch.chdir("day2")
    assert "--overwrite" in facepin("align photos/a.jpg --box 9,9,90,90 --out ../faces.csv")[2]


def test_a_full_disk_is_named_and_the_run_can_be_resumed(facepin):
    with room_for(4000):
        status, _, err = facepin(f"{ALL} --out faces.csv")
    assert (status, err) == (1, "facepin: faces.unfinished.csv: File too large\n")
    assert facepin(f"{ALL} --out faces.csv --resume")[0] == 0
    assert Path("faces.csv").read_text() == facepin(f"{ALL} --format csv")[1]
    with room_for(4000):
        assert "crops/a.face1.png: File too large" in facepin(f"{ALL} --crops crops")[2]


def assert_refused_with(facepin, command, other, cause):
    facepin(command)
    before = everything()
    status, _, err = facepin(f"{command} {other}")
    assert status == 1 and cause in err
    assert everything() == before


@either_format
@pytest.mark.parametrize("other", ["--size 64", "--template ffhq", "--margin 0.2"])
def test_resume_does_not_add_to_results_of_other_options(facepin, out, other):
    command = f"{ALL} --out {out} --crops crops --resume"
    assert_refused_with(facepin, command, other, "other options")


@either_format
@pytest.mark.parametrize("other", ["--threshold 0.5", "--rotations", "--min-score 0.001"])
def test_resume_notices_options_that_leave_the_first_results_alike(facepin, out, other):
    command = f"align photos --model face68-open --out {out} --resume"
    cause = f"other options ({other.split()[0][2:].replace('-', '_')})"
    assert_refused_with(facepin, command, other, cause)


def test_resume_redoes_a_result_that_was_kept_from_other_options(facepin, photos, reading):
    facepin(f"{ALL} --out faces.csv")
    (photos / "a.jpg").rename("away.jpg")
    facepin(f"{ALL} --out faces.csv --threshold 0.5")
    Path("away.jpg").rename(photos / "a.jpg")
    for expected in (["a.jpg"], []):
        reading.clear()
        assert facepin(f"{ALL} --out faces.csv --threshold 0.5 --resume")[0] == 0
        assert reading == expected


def test_resume_redoes_an_image_whose_relative_box_changed(facepin):
    command = "align photos --box-units relative --out faces.csv --resume --box 0.1,0.1,0.5,"
    facepin(f"{command}0.5")
    assert "3 were done already" in facepin(f"{command}0.5")[2]
    assert facepin(f"{command}0.75")[0] == 0
    assert float(rows("faces.csv")[0]["y2"]) == pytest.approx(384, abs=1)


def test_resume_leaves_corrected_labels_alone(facepin):
    command = f"{ALL} --format pts --out labels"
    facepin(command)
    Path("labels/a.pts").write_text("corrected")
    Path("labels/trip/b_1.pts").unlink()
    assert facepin(f"{command} --resume")[0] == 0
    assert Path("labels/a.pts").read_text() == "corrected"
    assert names("labels") == ["a.pts", "trip/b_1.pts", "trip/b_2.pts"]


@either_format
@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize("spoilt", [["a.jpg"], ["a.jpg", "trip/b.png", "trip/c.bmp"]])
def test_images_that_fail_keep_their_earlier_results(facepin, photos, out, flag, spoilt):
    facepin(f"{ALL} --out {out}")
    before = Path(out).read_bytes()
    for name in spoilt:
        (photos / name).write_bytes(b"")
    status, _, err = facepin(f"{ALL} --out {out} {flag}")
    assert Path(out).read_bytes() == before
    assert status == 1 and f"keeps {len(spoilt)} earlier result" in err


def test_a_kept_row_gets_the_columns_that_were_added(facepin, photos):
    facepin(f"{ALL} --out faces.csv")
    before = rows("faces.csv")
    (photos / "trip/b.png").unlink()
    assert facepin(f"{ALL} --out faces.csv --include pose")[0] == 0
    after = rows("faces.csv")
    assert after[0]["yaw"]
    assert after[2:] == [row | {"yaw": "", "pitch": "", "roll": ""} for row in before[1:3]]
    status, _, err = facepin(f"{ALL} --out faces.csv")
    assert status == 1 and "would lose its column 'yaw'" in err


def test_results_of_other_images_are_dropped_or_added_to_only_on_request(facepin):
    facepin(f"align photos/a.jpg {BOX} --out faces.csv")
    other = "align photos/trip/c.bmp --box 9,9,90,90 --out faces.csv"
    status, _, err = facepin(other)
    assert status == 1 and "photos/a.jpg, which this run would lose" in err
    assert facepin(f"{other} --resume")[0] == 0
    assert len(rows("faces.csv")) == 2
    assert facepin(f"{other} --overwrite")[0] == 0
    assert len(rows("faces.csv")) == 1


@pytest.mark.parametrize("out", ["labels.csv", "labels.json", "labels.unfinished.csv"])
@pytest.mark.parametrize("text", ["file,x,y\na.jpg,1,2\n", '{"file": "a.jpg"}\n', "\xff"])
def test_a_file_that_is_not_ours_is_not_replaced(facepin, out, text):
    Path(out).write_bytes(text.encode("latin-1") * 2 + b"\n")
    before = everything()
    command = f"{ALL} --out {out.replace('.unfinished', '')}"
    status, _, err = facepin(command)
    assert status == 1 and "--overwrite" in err
    assert everything() == before
    assert facepin(f"{command} --overwrite")[0] == 0


def test_a_second_run_with_the_same_output_is_refused(facepin, reading):
    second = []
    reading.on["b.png"] = lambda: second.extend(facepin(f"{ALL} --out faces.csv --jobs 2"))
    assert facepin(f"{ALL} --out faces.csv")[0] == 0
    assert second[0] == 1 and "another run is writing faces.csv" in second[2]
    assert len(rows("faces.csv")) == 4


def test_overwrite_removes_the_files_of_faces_that_are_gone_and_no_others(facepin, photos):
    command = f"{ALL} --format pts --out made --crops made"
    facepin(command)
    for name in ("a_1", "a_2"):  # The labels of other images, which are not in this run.
        shutil.copy(photos / "a.jpg", f"made/{name}.jpg")
        Path(f"made/{name}.pts").write_text("mine")
    table = photos / "boxes.csv"
    table.write_text(table.read_text().replace("trip/b.png,-5,10.5,60,80\n", ""))
    assert facepin(f"{command} --overwrite")[0] == 0
    assert names("made/trip") == ["b.face1.png", "b.pts"]
    assert Path("made/a_1.pts").exists()


def test_the_csv_names_each_crop_and_its_matrix(facepin):
    face = json.loads(facepin(f"{ALL} --crops crops")[1].splitlines()[1])["faces"][1]
    facepin(f"{ALL} --crops crops --out faces.csv")
    row = rows("faces.csv")[2]
    assert row["crop_file"] == face["crop"]["file"] == "crops/trip/b.face2.png"
    matrix = [float(row[f"crop_{entry}"]) for entry in "abxcdy"]
    assert matrix == np.ravel(face["crop"]["matrix"]).tolist()


def test_min_score_leaves_out_doubtful_faces_and_their_crops(facepin):
    command = "align photos/a.jpg --model face68-open --box 400,400,500,500 " + BOX
    wall, face = json.loads(facepin(command)[1])["faces"]
    assert wall["score"] < 0.5 < face["score"]
    [kept] = json.loads(facepin(f"{command} --min-score 0.5 --crops crops")[1])["faces"]
    assert kept["landmarks"] == face["landmarks"]
    assert names("crops") == ["a.face1.png"]


def test_linked_folders_are_aligned(facepin, photos):
    Path("albums").mkdir()
    Path("albums/trip").symlink_to(photos / "trip")
    assert len(facepin("align albums --box 9,9,90,90")[1].splitlines()) == 2


def test_a_carriage_return_in_a_name_stays_in_its_cell(facepin):
    Path("odd").mkdir()
    shutil.copy("photos/a.jpg", "odd/a\r=1+1.jpg")
    for flag in ("", "--resume"):
        assert facepin(f"align odd {BOX} --out faces.csv {flag}")[0] == 0
        assert [row["file"] for row in rows("faces.csv")] == ["odd/a\r=1+1.jpg"]

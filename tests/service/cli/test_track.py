import csv
import io
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from facepin.aligner import Aligner
from facepin.imaging.video import Video
from facepin.model.file import write_model
from facepin.tracking import Tracker
from full_disk import room_for
from random_models import random_model
from sample_images import difference
from support import SAMPLE_BOX, SAMPLE_PHOTO

TRACK = "track clip.avi --box 178,74,270,172 --min-score 0 --detector none"


@pytest.fixture(autouse=True)
def clip(photos):
    photo = cv2.imread(str(SAMPLE_PHOTO))
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (400, 300))
    for shift in range(12):
        writer.write(photo[:300, shift : shift + 400].copy())
    writer.release()


def test_each_frame_has_the_trackers_faces(facepin, model_file):
    status, out, err = facepin(TRACK)
    frames = [json.loads(line) for line in out.splitlines()]
    assert (status, err) == (0, "12 frames, 1 face\n")
    assert [frame["time"] for frame in frames] == pytest.approx(np.arange(12) / 25)
    tracker = Tracker(Aligner(model_file), min_score=0)
    for frame, (_, pixels) in zip(frames, Video(Path("clip.avi")), strict=True):
        [face] = tracker.update(pixels, None if frame["frame"] else [SAMPLE_BOX])
        assert frame["faces"][0]["id"] == 1
        assert np.array_equal(np.float32(frame["faces"][0]["landmarks"]), face.landmarks)


def test_csv_and_an_annotated_video(facepin):
    assert facepin(f"{TRACK} --include pose --out points.csv --draw drawn.mp4")[0] == 0
    rows = list(csv.DictReader(io.StringIO(Path("points.csv").read_text())))
    assert [(row["frame"], row["id"]) for row in rows] == [(str(n), "1") for n in range(12)]
    assert all(row["yaw"] and row["model_version"] for row in rows)
    drawn, plain = (list(Video(Path(name))) for name in ("drawn.mp4", "clip.avi"))
    assert len(drawn) == 12
    face = np.s_[74:172, 178:270]
    assert difference(drawn[0][1][face], plain[0][1][face]) > 10
    assert difference(drawn[0][1][220:], plain[0][1][220:]) < 6


def test_a_truncated_video_is_tracked_as_far_as_it_goes_and_fails(facepin):
    data = Path("clip.avi").read_bytes()
    Path("clip.avi").write_bytes(data[: len(data) // 2])
    status, out, err = facepin(TRACK)
    assert status == 1
    assert 0 < len(out.splitlines()) < 12
    assert "is truncated" in err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("track clip.avi --detector none", "no detector"),
        ("track absent.mp4 --box 1,1,50,50", "No such file"),
        ("track photos/boxes.csv --box 1,1,50,50", "not a video"),
        (f"{TRACK} --draw clip.avi --overwrite", "would replace an input"),
        (f"{TRACK} --draw drawn.gif", ".mp4"),
    ],
)
def test_a_mistake_is_named(facepin, command, cause):
    status, out, err = facepin(command)
    assert (status, out) == (1, "")
    assert cause in err


def test_a_video_that_is_cut_short_keeps_its_rows_but_replaces_no_earlier_results(facepin):
    assert facepin(f"{TRACK} --out whole.csv --draw whole.mp4")[0] == 0
    whole = [Path(name).read_bytes() for name in ("whole.csv", "whole.mp4")]
    data = Path("clip.avi").read_bytes()
    Path("clip.avi").write_bytes(data[: len(data) // 2])
    assert facepin(f"{TRACK} --out whole.csv --draw whole.mp4 --overwrite")[0] == 1
    assert [Path(name).read_bytes() for name in ("whole.csv", "whole.mp4")] == whole
    assert facepin(f"{TRACK} --out half.csv")[0] == 1
    half = Path("half.csv").read_bytes()
    assert half.count(b"\n") > 2 and Path("whole.unfinished.csv").read_bytes() == half

    Path("clip.avi").write_bytes(data[: len(data) // 4])
    assert facepin(f"{TRACK} --out whole.csv")[0] == 1
    assert Path("whole.unfinished.csv").read_bytes() == half


def test_a_full_disk_fails_and_keeps_the_earlier_video(facepin):
    Path("drawn.avi").write_text("a good video")
    with room_for(50_000):
        status, _, err = facepin(f"{TRACK} --draw drawn.avi --overwrite")
    assert status == 1 and "cannot write the video drawn.avi" in err
    assert Path("drawn.avi").read_text() == "a good video"


def test_a_file_that_is_not_ours_is_not_replaced(facepin):
    Path("labels.csv").write_text("frame,blink\n1,yes\n")
    assert "--overwrite" in facepin(f"{TRACK} --out labels.csv")[2]
    assert Path("labels.csv").read_text() == "frame,blink\n1,yes\n"


@pytest.mark.parametrize("change", ["video", "correction", "option"])
def test_results_are_replaced_unasked_only_if_nothing_is_lost(facepin, change):
    command = f"{TRACK} --out faces.csv"
    assert facepin(command)[0] == facepin(command)[0] == 0
    if change == "video":
        command = command.replace("clip.avi", shutil.copy("clip.avi", "other.avi"))
    elif change == "correction":
        Path("faces.csv").write_text(Path("faces.csv").read_text().replace("0.04,", "0.05,"))
    else:
        command += " --min-score 1"
    before = Path("faces.csv").read_bytes()
    status, _, err = facepin(command)
    assert status == 1 and "--overwrite" in err
    assert Path("faces.csv").read_bytes() == before
    assert facepin(f"{command} --overwrite")[0] == 0


def test_a_whole_image_model_needs_no_box(facepin):
    write_model(random_model(points=5, card={"whole_image": True}), Path("wings.facepin"))
    status, out, _ = facepin("track clip.avi --model wings.facepin --min-score 0")
    frames = [json.loads(line)["faces"] for line in out.splitlines()]
    assert status == 0
    assert [[face["id"] for face in faces] for faces in frames] == [[1]] * 12

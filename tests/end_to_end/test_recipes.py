"""Runs the commands of docs/recipes.md."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from facepin import Detector, find_faces, read_image
from facepin.imaging.video import Video
from manual import blocks, needs, on, shell, write_video
from servers import running_server
from support import ROOT, SAMPLE_PHOTO, SHARED, needs_shared

CHECK, BLINKS, BLUR, DRIVER, GLASSES, CROP, JAVASCRIPT, JAVA = blocks("docs/recipes.md", "sh")
PHOTO = read_image(SAMPLE_PHOTO, colour=True).pixels


@pytest.fixture(scope="module")
def server():
    with running_server("--processes", 1, "--api-keys", "secret") as running:
        yield running


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("service/facepin/samples").mkdir(parents=True)
    shutil.copy(SAMPLE_PHOTO, "service/facepin/samples")


def faults_of(image):
    return runpy.run_path("examples/recipes/check_id_photo.py")["faults_of"](image)


def with_shut_eyes():
    """The sample, with skin drawn down over each eye, and lashes along its lower lid."""
    image, (face,) = PHOTO.copy(), find_faces(PHOTO)
    for eye in (face.landmarks[36:42], face.landmarks[42:48]):
        x, y = eye.mean(axis=0).round().astype(int).tolist()
        cv2.ellipse(image, (x, y - 1), (11, 6), 0, 0, 360, image[y + 10, x].tolist(), -1)
        lashes = (eye[[0, 5, 4, 3]] * 16).astype(np.int32)
        cv2.polylines(image, [lashes], False, (50, 30, 20), 1, cv2.LINE_AA, 4)
    return image


def test_the_id_check_prints_what_the_manual_shows():
    assert shell(CHECK, status=1).stdout.strip() == blocks("docs/recipes.md", "text")[0]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda: PHOTO // 5, "too_dark"),
        (lambda: cv2.GaussianBlur(PHOTO, (0, 0), 3), "blurred"),
        (lambda: np.hstack([PHOTO, PHOTO]), "There must be one face, but 2 were found."),
        (with_shut_eyes, "eyes_shut"),
    ],
)
def test_the_id_check_names_each_fault(change, fault):
    assert fault in faults_of(change())


@needs_shared
def test_a_studio_portrait_passes_the_id_check():
    portrait = min((SHARED / "data/london").glob("*001*.jpg"))
    assert faults_of(read_image(portrait).pixels) == []


def test_blinks_are_told_from_long_closures():
    frames = {"o": PHOTO, "-": with_shut_eyes()}
    write_video("talk.mp4", [frames[state] for state in "ooo--ooo--ooo--------ooo"])
    assert shell(BLINKS).stdout == "Face 1: blinks: 2\nFace 1: eyes shut from 1.3 to 2.0 s\n"


def detail(image):
    """How sharp the sample's face is."""
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    return cv2.Laplacian(grey, cv2.CV_32F)[75:175, 178:270].std()


def test_a_photos_faces_are_blurred_and_nothing_else_is():
    shell(BLUR)
    result = read_image("blurred.jpg", colour=True).pixels
    assert detail(result) < 0.2 * detail(PHOTO)
    assert abs(result[230:].astype(int) - PHOTO[230:]).mean() < 4
    assert "exists already" in shell(BLUR, status=1).stderr


def test_a_face_stays_blurred_in_the_frames_of_a_video_that_miss_it():
    class MissingMost(Detector):
        calls = 0

        def detect(self, frame, **options):
            self.calls += 1
            return super().detect(frame if self.calls == 3 else 0 * frame, **options)

    write_video("talk.mp4", [PHOTO] * 10)
    blur_video = runpy.run_path("examples/recipes/blur_faces.py")["blur_video"]
    blur_video(MissingMost(), Path("talk.mp4"), Path("blurred.mp4"))
    is_blurred = [detail(frame) < 0.3 * detail(PHOTO) for _, frame in Video("blurred.mp4")]
    assert is_blurred == [True] * 8 + [False] * 2


def test_the_driver_monitor_reports_closures_and_absence():
    frames = {"o": PHOTO, "-": with_shut_eyes(), " ": np.zeros_like(PHOTO)}
    write_video("talk.mp4", [frames[state] for state in "ooo--ooo--------ooo" + " " * 13])
    assert shell(DRIVER).stdout.splitlines() == [
        "Blinks: 1",
        "Eyes shut from 0.8 to 1.5 s",
        "Looking away from 1.9 to 3.1 s",
    ]


def test_a_yawn_is_a_jaw_that_stays_wide_open(capsys):
    recipe = runpy.run_path("examples/recipes/monitor_driver.py")
    ajar = read_image(ROOT / "tests/end_to_end/rendered_faces/02.jpg").pixels
    top, bottom = find_faces(ajar)[0].landmarks[[62, 66], 1].round().astype(int)
    wide = np.vstack([ajar[:top], ajar[top:bottom].repeat(2, axis=0), ajar[bottom:]])
    states = [recipe["states_of"](find_faces(image)[0]) for image in (ajar, wide)]
    recipe["report"]([(time / 2, states[int(at)]) for time, at in enumerate("0110111110")])
    assert capsys.readouterr().out == "Blinks: 0\nYawning from 2.0 to 4.0 s\n"


@needs_shared
@pytest.mark.slow
def test_the_driver_monitor_on_real_clips():
    def report(name):
        return shell(DRIVER.replace("talk.mp4", str(SHARED / "data/video" / name))).stdout

    blinks, closure = report("blinking.mp4").splitlines()
    assert blinks == "Blinks: 3" and closure.startswith("Eyes shut")
    turning = report("turning.mp4")
    assert "Looking away" in turning and "Eyes shut" not in turning and "Yawning" not in turning


def test_glasses_are_drawn_on_a_video():
    write_video("talk.mp4", [PHOTO] * 2)
    shell(GLASSES)
    (face,), (_, frame) = find_faces(PHOTO), next(iter(Video("glasses.mp4")))
    rows, columns = np.nonzero((frame[..., 2] > 150) & (frame[..., 0] < 70) & (PHOTO[..., 0] > 120))
    assert (columns.mean(), rows.mean()) == pytest.approx(face.landmarks[36:48].mean(axis=0), abs=5)
    assert "exists already" in shell(GLASSES, status=1).stderr


def test_the_face_hides_the_far_arm_of_the_glasses():
    recipe = runpy.run_path("examples/recipes/try_on_glasses.py")
    image = read_image(ROOT / "tests/end_to_end/rendered_faces/09.jpg", colour=True).pixels
    is_seen = recipe["draw_glasses"](image.copy(), find_faces(image)[0])
    # This head is turned to the image's right, so its arm at positive x is the far one.
    x, _, z = recipe["glasses"]().mean(axis=1).T
    assert is_seen[(x < 0) & (z < 2)].all() and not is_seen[(x > 0) & (z < 2)].any()


def test_cropping_goes_on_where_it_stopped():
    shell(CROP)
    first = Path("faces/crops/astronaut.face1.png")
    made = first.stat().st_mtime_ns
    shutil.copy(SAMPLE_PHOTO, "service/facepin/samples/new.jpg")
    shell(CROP)
    rows = list(csv.DictReader(Path("faces/faces.csv").read_text().splitlines()))
    assert [read_image(row["crop_file"]).width for row in rows] == [112, 112]
    assert first.stat().st_mtime_ns == made


@needs("node")
def test_the_javascript_client(server):
    count, face = shell(f"API_KEY=secret {on(server, JAVASCRIPT)}").stdout.splitlines()
    nose = [float(word.strip(",")) for word in face.split()[1:3]]
    assert count == "Faces: 1"
    assert nose == pytest.approx(find_faces(SAMPLE_PHOTO)[0].landmarks[30], abs=0.06)
    assert "bad-api-key" in shell(f"API_KEY=wrong {on(server, JAVASCRIPT)}", status=1).stderr


@needs("javac")
def test_the_java_client(server):
    (face,) = json.loads(shell(f"API_KEY=secret {on(server, JAVA)}").stdout)["faces"]
    assert abs(find_faces(SAMPLE_PHOTO)[0].landmarks - face["landmarks"]).max() < 0.01

"""The two command lines, from the start of the process to its end."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2

from breadth_figures.inputs import Inputs
from breadth_figures.measuring import Figure, Rival, Work, compare, floor, peer, seconds_of
from peers.dlib_peer import PUBLISHED

_cli = partial(compare, "CLI")
_DLIB_VIDEO = """
import cv2, dlib, sys
predictor, tracker = dlib.shape_predictor(sys.argv[1]), dlib.correlation_tracker()
video = cv2.VideoCapture(sys.argv[2])
tracker.start_track(video.read()[1], dlib.rectangle(*map(int, sys.argv[3].split(","))))
while (frame := video.read()[1]) is not None:
    tracker.update(frame)
    print(predictor(frame, dlib.rectangle(tracker.get_position())).parts())
"""


def start(inputs: Inputs) -> Iterator[Figure]:
    bare = floor("Python with argparse", _python("-c", "import argparse"))
    for command in ("facepin", "facepin align", "facepin serve", "facepin-trainer train"):
        yield _cli(f"`{command} --help`", _command(*command.split(), "--help"), bare)
    load = _python("-c", f"import dlib; dlib.shape_predictor('{PUBLISHED}')")
    yield _cli("`facepin info`", _command("facepin", "info"), peer("loading dlib's model", load))

    data, [box] = inputs.files["640 x 480 JPEG"]
    (inputs.scratch / "one.jpg").write_bytes(data)
    table = inputs.scratch / "one.csv"
    table.write_text(f"file,x1,y1,x2,y2\none.jpg,{','.join(map(str, box))}\n")
    align = ("facepin", "align", "--boxes", table)
    yield _cli("Align one image", _command(*align), _dlib(table))
    cold = _command(*align, NUMBA_CACHE_DIR=str(inputs.scratch / "no kernels"))
    yield _cli("The very first start", cold, _dlib(table))


def folders(inputs: Inputs) -> Iterator[Figure]:
    faces, out = inputs.data / "300w/train", inputs.scratch
    table = faces / "boxes.csv"
    align = partial(_command, "facepin", "align", faces, "--boxes", table)
    script = _dlib(table)
    script_seconds = seconds_of(script.work)
    default = inputs.aligner.name
    commands = {
        "2,012 files to JSON": align(),
        "2,012 files to CSV": align("--format", "csv"),
        "`predict`, 2,012 files to COCO": _command(
            "facepin-trainer", "predict", default, faces, "--boxes", table, "--out", out / "a.json"
        ),
        "`evaluate`, 2,012 files": _command("facepin-trainer", "evaluate", default, faces),
        "`check`, 2,012 files": _command("facepin-trainer", "check", faces),
    }
    for job, work in commands.items():
        yield Figure("CLI", job, seconds_of(work), script.name, True, script_seconds)
    (out / "dlib").mkdir()
    as_pts = align("--format", "pts", "--out", out / "aligned")
    yield _cli("2,012 files to .pts", as_pts, _dlib(table, out / "dlib"))

    frames, box = inputs.video(150)
    video, written_box = out / "pan.mp4", ",".join(map(str, box))
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
    for frame in frames:
        writer.write(frame[..., ::-1])
    writer.release()
    track = _command("facepin", "track", video, "--box", written_box)
    rival = peer("a dlib script", _python("-c", _DLIB_VIDEO, PUBLISHED, video, written_box))
    yield _cli("Track, 150 frames", track, rival)


def _dlib(*arguments: Path) -> Rival:
    script = Path(__file__).with_name("dlib_script.py")
    return peer("a dlib script", _python(script, PUBLISHED, *arguments))


def _python(*arguments: str | Path) -> Work:
    return _command("python", *arguments)


def _command(program: str, *arguments: str | Path, **variables: str) -> Work:
    def run() -> None:
        command = [Path(sys.executable).with_name(program), *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{program} {arguments[0]} failed: {done.stderr}")

    return run

"""The same photos give the same points, to the bit, wherever they go in."""

import base64
import json
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from websockets.sync.client import connect

from facepin import Aligner, Detector, Tracker, cli, find_faces, read_image
from facepin.batch.box_table import read_box_table
from facepin.batch.job import JobOptions
from facepin.imaging.video import Video
from facepin.pipeline.options import AlignOptions
from facepin_trainer import cli as trainer_cli
from facepin_trainer.datasets import ReadOptions, read_dataset
from facepin_trainer.evaluation.evaluate import evaluate
from sample_images import saved
from servers import running_server
from support import SAMPLE_BOX, SAMPLE_PHOTO

MODEL = "face68-open"
# The second box is far off, so that a retry reads more of the JPEG than a first fit does.
BOXES = {"a.jpg": [SAMPLE_BOX], "b.jpg": [(150, 30, 240, 120)], "c.png": [(68, 74, 160, 172)]}


@pytest.fixture(scope="module")
def server():
    with running_server("--model", MODEL, "--processes", 1) as started:
        yield started


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FACEPIN_DETECTOR", raising=False)
    Path("photos").mkdir()
    photo = Image.open(SAMPLE_PHOTO)
    Path("photos/a.jpg").write_bytes(saved(photo, "JPEG", 6))
    Path("photos/b.jpg").write_bytes(SAMPLE_PHOTO.read_bytes())
    Path("photos/c.png").write_bytes(saved(photo.crop((110, 0, 430, 240)), "PNG"))
    rows = [",".join(map(str, (name, *box))) for name in BOXES for box in BOXES[name]]
    Path("table.csv").write_text("\n".join(["file,x1,y1,x2,y2", *rows]))
    return [Path("photos", name) for name in BOXES]


def points_of(result):
    return [face["landmarks"] for face in result["faces"]]


def printed(capsys, command):
    assert cli.main(command.split()) == 0
    return [points_of(json.loads(line)) for line in capsys.readouterr().out.splitlines()]


def over_http(server, photos, boxes):
    bodies = [
        {"image": base64.b64encode(photo.read_bytes()).decode()} | ({"boxes": box} if box else {})
        for photo, box in zip(photos, boxes, strict=True)
    ]
    for path in ("/align", "/align/crop"):
        yield path, [points_of(server.client.post(path, json=body).json()) for body in bodies]
    batch = server.client.post("/align/batch", json={"images": bodies}).json()
    yield "/align/batch", list(map(points_of, batch["results"]))
    frames = []
    for body in bodies:
        with connect(
            f"ws://127.0.0.1:{server.port}/align/stream?min_score=0", proxy=None
        ) as stream:
            stream.send(json.dumps(body))
            frames.append(points_of(json.loads(stream.recv())))
    yield "/align/stream", frames


def in_bulk(has_boxes):
    """As Ray's workers run it. The tests of bulk start Ray itself."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from facepin.batch.bulk import BulkJob

    table = read_box_table(Path("table.csv")) if has_boxes else {}
    job = BulkJob(
        "photos", "out", JobOptions(MODEL, None, AlignOptions(), has_boxes), table, Path()
    )
    job.worker.align_batch(pa.Table.from_pylist(job.pending))
    return list(map(points_of, pq.read_table("out").to_pylist()))


@pytest.mark.parametrize("has_boxes", [True, False], ids=["boxes", "detection"])
def test_every_entry_point_gives_the_same_points(server, photos, capsys, has_boxes):
    boxes = [box if has_boxes else None for box in BOXES.values()]
    flag = "--boxes table.csv" if has_boxes else ""
    aligner, detector = Aligner(MODEL), Detector()
    found = {"Aligner": [], "Tracker": [], "find_faces": []}
    for photo, box in zip(photos, boxes, strict=True):
        grey = read_image(photo).pixels
        detected = None if box else detector.detect(grey).five_points
        for name, faces in (
            ("Aligner", aligner.align(grey, box, five_points=detected)),
            ("Tracker", Tracker(aligner, detector, min_score=0).update(grey, box)),
            ("find_faces", find_faces(photo, box)),
        ):
            found[name].append([face.landmarks for face in faces])
    found |= over_http(server, photos, boxes)
    found["align"] = printed(capsys, f"align photos {flag}")
    found["align --crops"] = printed(capsys, f"align photos {flag} --crops crops --draw drawn")
    if find_spec("pyarrow"):
        found["bulk"] = in_bulk(has_boxes)
    assert trainer_cli.main(f"predict {MODEL} photos {flag} --out labels.csv".split()) == 0
    labelled = read_dataset([Path("labels.csv")], ReadOptions())
    if has_boxes:
        found["evaluate"] = evaluate([aligner], labelled).results[0].predicted[:, None]

    expected = np.float32(found["Aligner"])
    assert expected.shape == (3, 1, 68, 2)
    assert [name for name in found if not np.array_equal(np.float32(found[name]), expected)] == []
    assert labelled.shapes() == pytest.approx(expected[:, 0], abs=0.006)  # Labels are rounded.

    # A video's pixels are its codec's, so its first frame is held against itself.
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (512, 512))
    writer.write(cv2.imread(str(SAMPLE_PHOTO)))
    writer.release()
    [(_, frame)] = Video(Path("clip.avi"))
    capsys.readouterr()
    [[tracked]] = printed(capsys, "track clip.avi" + " --box 178,74,270,172" * has_boxes)
    assert np.array_equal(np.float32(tracked), find_faces(frame, boxes[0])[0].landmarks)

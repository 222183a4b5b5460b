import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from facepin.batch.box_table import read_box_table
from facepin.batch.job import FileAligner, JobOptions
from facepin.errors import OptionError
from facepin.io.guard import Guard
from facepin.pipeline.options import parse_options
from facepin.pipeline.result import offered_includes
from full_disk import room_for
from sample_face import aligner

pytest.importorskip("pyarrow", reason="needs the ray extra")
import pyarrow as pa
import pyarrow.parquet as pq

from facepin.batch.bulk import BulkJob

INCLUDES = offered_includes(aligner())
OPTIONS = f"photos --boxes photos/boxes.csv --model face68-open --include {','.join(INCLUDES)}"


def in_single_precision(value):
    """Without the keys that Parquet fills with nulls."""
    if isinstance(value, dict):
        return {key: in_single_precision(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [in_single_precision(item) for item in value]
    return np.float32(value) if isinstance(value, float) else value


def messages(job):
    """Leaves out the notice that Ray prints the first time that it runs on a machine."""
    return [line for line in job.stderr.splitlines() if "authentication_token_loader" not in line]


def rows():
    return sorted(pq.read_table("out").to_pylist(), key=lambda row: row["file"])


def face_counts():
    return [(row["file"], len(row["faces"] or ())) for row in rows()]


@pytest.fixture
def new_job(photos, model_file):
    def make(crops=None, **options):
        job = JobOptions(str(model_file), None, parse_options(options), has_table=True)
        return BulkJob("photos", "out", job, read_box_table(photos / "boxes.csv"), photos, crops)

    return make


def work(job):
    """What Ray does with a batch."""
    job.worker.align_batch(pa.Table.from_pylist(job.pending))


def test_ray_gives_the_results_and_crops_of_align_and_prints_no_errors(photos, facepin):
    (photos / "trip/c.bmp").write_bytes((photos / "trip/c.bmp").read_bytes()[:5000])
    # In its own process, since Ray's settings must come before its import.
    command = f"-m facepin bulk {OPTIONS} --out out --crops cut --workers 1 --batch-size 2"
    job = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
    assert (job.returncode, job.stdout) == (1, "")
    assert messages(job) == ["3 images, 1 failed; 0 were done already"]
    assert "truncated" in rows()[2]["error"]["detail"]
    text = facepin(f"align {OPTIONS} --crops crops")[1]
    lines = text.replace('"photos/', '"').replace('"crops/', '"').splitlines()
    assert in_single_precision(rows()) == in_single_precision(list(map(json.loads, lines)))
    assert Path("cut/trip/b.face2.png").read_bytes() == Path("crops/trip/b.face2.png").read_bytes()


def test_a_rerun_does_what_is_new_failed_or_changed_and_then_drops_the_old_rows(photos, new_job):
    good = (photos / "trip/c.bmp").read_bytes()
    (photos / "trip/c.bmp").write_bytes(b"")
    work(new_job("photos/crops"))
    assert [task["file"] for task in new_job("photos/crops").pending] == ["trip/c.bmp"]
    (photos / "trip/c.bmp").write_bytes(good)
    work(new_job("photos/crops"))
    assert new_job("photos/crops").pending == []

    shutil.copy(photos / "a.jpg", photos / "new.jpg")
    os.utime(photos / "a.jpg", (1, 1))
    table = photos / "boxes.csv"
    table.write_text(table.read_text().replace("trip/b.png,-5", "new.jpg,-5"))
    job = new_job("photos/crops")
    assert [task["file"] for task in job.pending] == ["a.jpg", "new.jpg", "trip/b.png"]
    assert face_counts() == [("a.jpg", 1), ("trip/b.png", 2), ("trip/c.bmp", 0)]
    work(job)
    job.finish()
    assert face_counts() == [("a.jpg", 1), ("new.jpg", 1), ("trip/b.png", 1), ("trip/c.bmp", 0)]
    assert [path.name for path in Path("photos/crops/trip").iterdir()] == ["b.face1.png"]
    with pytest.raises(OptionError, match="another include"):
        new_job("photos/crops", include="pose")


def test_a_batch_that_is_done_again_adds_no_rows(photos, new_job):
    job = new_job()
    (photos / "a.jpg").rename("away.jpg")
    work(job)
    Path("away.jpg").rename(photos / "a.jpg")
    work(job)
    work(job)
    Path("out/.draft-of-a-killed-worker").write_bytes(b"PAR1")
    assert face_counts() == [("a.jpg", 1), ("trip/b.png", 2), ("trip/c.bmp", 0)]


def test_an_image_that_keeps_killing_its_worker_is_given_up(new_job, monkeypatch):
    locate = FileAligner.locate

    def fatal(self, data, boxes):
        return sys.exit(9) if data.startswith(b"\x89PNG") else locate(self, data, boxes)

    monkeypatch.setattr(FileAligner, "locate", fatal)
    job = new_job()
    for _ in range(3):
        with pytest.raises(SystemExit):
            work(job)
    work(job)
    job.finish()
    assert [row["error"] and row["error"]["code"] for row in rows()] == [
        None,
        "worker-killed",
        None,
    ]
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("flags", ["--out photos", "--out out --crops photos/trip"])
def test_a_folder_with_other_files_is_not_written_to(photos, facepin, flags):
    status, _, err = facepin(f"bulk {OPTIONS} {flags}")
    assert status == 1
    assert "holds other files" in err


class DyingStore(BaseHTTPRequestHandler):
    """An empty S3 bucket that takes a job's settings, and then fails whatever a worker asks."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_alive = ".draft-" not in self.path
        root = b"CompleteMultipartUploadResult"  # The client checks this name in no other answer.
        body = b"<%s><UploadId>1</UploadId></%s>" % (root, root) * (self.command in ("GET", "POST"))
        self.send_response(403 if not is_alive else 404 if self.command == "HEAD" else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_store_that_dies_during_the_job_is_reported_in_one_line(photos, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with HTTPServer(("127.0.0.1", 0), DyingStore) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        command = f"-m facepin bulk photos --out s3://key:secret@bucket/out?{place} --workers 1"
        job = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
        server.shutdown()
    assert job.returncode == len(messages(job)) == 1, job.stderr
    assert "the job stopped" in job.stderr and "bucket" in job.stderr
    assert "secret" not in job.stderr


def test_a_worker_that_cannot_write_reports_the_file(new_job):
    job = new_job()
    with room_for(100):
        [report] = job.worker.align_batch(pa.Table.from_pylist(job.pending)).to_pylist()
    assert "out/aligned-" in report["error"] and "too large" in report["error"]


def test_a_second_job_in_the_same_folder_is_refused(photos, facepin):
    with Guard() as guard:
        guard.claim(Path("out"), folder=True)
        assert "another run" in facepin(f"bulk {OPTIONS} --out out")[2]

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from facepin.batch.recipe import FileAligner, Recipe
from facepin.options import parse_options
from facepin.results import to_json

pq = pytest.importorskip("pyarrow.parquet", reason="needs the ray extra")
OPTIONS = "photos --boxes photos/boxes.csv --include pose,eyes,regions,five_points,point_scores"


def in_single_precision(value):
    """Without the keys that Parquet fills with nulls."""
    if isinstance(value, dict):
        return {key: in_single_precision(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [in_single_precision(item) for item in value]
    return np.float32(value) if isinstance(value, float) else value


def rows():
    return sorted(pq.read_table("out").to_pylist(), key=lambda row: row["file"])


def bulk(model_file):
    """In its own process, since Ray's settings must come before its import."""
    command = f"-m facepin bulk {OPTIONS} --model {model_file} --out out --workers 1 --batch-size 2"
    done = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_ray_gives_the_results_of_align_and_a_rerun_does_only_the_rest(photos, facepin, model_file):
    whole = (photos / "a.jpg").read_bytes()
    (photos / "a.jpg").write_bytes(whole[:5000])
    status, err = bulk(model_file)
    assert status == 1
    assert "3 images, 1 failed" in err
    assert "truncated" in rows()[0]["error"]["detail"]

    (photos / "a.jpg").write_bytes(whole)
    status, err = bulk(model_file)
    assert status == 0
    assert "1 image, 0 failed; 2 were done already" in err
    lines = facepin(f"align {OPTIONS}")[1].replace('"photos/', '"').splitlines()
    assert in_single_precision(rows()) == in_single_precision(list(map(json.loads, lines)))

    assert "0 images, 0 failed; 3 were done" in facepin(f"bulk {OPTIONS} --out out")[2]
    status, _, err = facepin("bulk photos --boxes photos/boxes.csv --out out")
    assert status == 1
    assert "another include" in err


def test_a_batch_that_is_done_again_adds_no_rows(photos, model_file):
    from pyarrow.fs import LocalFileSystem

    from facepin.batch.parquet import ResultFolder, row_schema

    worker = FileAligner(Recipe(str(model_file), None, parse_options({"boxes": [9, 9, 99, 99]})))
    result = {"file": "a.jpg", **worker.locate((photos / "a.jpg").read_bytes(), None).result}
    folder = ResultFolder(LocalFileSystem(), str(Path("out").absolute()))
    folder.resume({})
    failed = {"file": "a.jpg", "error": {"code": "file-error", "detail": "timed out"}}
    for attempt in (failed, result, result):
        folder.write([attempt], row_schema(()))
    Path("out/.draft-of-a-killed-worker").write_bytes(b"PAR1")
    assert in_single_precision(rows()) == in_single_precision([json.loads(to_json(result))])
    assert folder.resume({}) == {"a.jpg"}


def test_a_folder_with_other_files_is_not_written_to(photos, facepin):
    status, _, err = facepin(f"bulk {OPTIONS} --out photos")
    assert status == 1
    assert "holds other files" in err

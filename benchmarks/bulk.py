"""Check that `facepin bulk` gives the numbers of `facepin align`, with a worker killed midway.

Runs on Linux, over the 10,000 FairFace images, and needs the ray extra.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from facepin.imaging import find_images
from peers.faces import DATA


def write_boxes(folder, path):
    """FairFace's faces are centred. Each box differs a little, so that a mixed-up row shows."""
    rng, lines = random.Random(0), ["file,x1,y1,x2,y2"]
    for image in find_images([folder]):
        box = (f"{edge + rng.uniform(-5, 5):.1f}" for edge in (35, 40, 190, 205))
        lines.append(",".join([str(image.relative_to(folder)), *box]))
    path.write_text("\n".join(lines))
    return len(lines) - 1


def descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            yield child
            yield from descendants(child)


def kill_a_worker_midway(job, out, images):
    while (done := sum(pq.read_metadata(p).num_rows for p in out.glob("*.parquet"))) < images / 3:
        if job.poll() is not None:
            sys.exit("the job ended before a worker could be killed")
        time.sleep(0.1)
    for pid in descendants(job.pid):
        if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::MapWorker"):
            os.kill(pid, signal.SIGKILL)
            return done
    sys.exit("no worker was found")


def numbers(results, folder=""):
    return {
        result["file"].removeprefix(folder): np.float32(
            [
                [*face["box"], *np.ravel(face["landmarks"]), face["score"]]
                for face in result["faces"]
            ]
        ).tobytes()
        for result in results
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, default=DATA / "fairface")
    parser.add_argument("--model", default="face68")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        boxes, lines, out = (Path(scratch, name) for name in ("boxes.csv", "a.jsonl", "parquet"))
        images = write_boxes(args.images, boxes)
        facepin = [sys.executable, "-m", "facepin"]
        flags = [args.images, "--boxes", boxes, "--model", args.model, "--quiet", "--out"]

        subprocess.run([*facepin, "align", *flags, lines], check=True)
        with subprocess.Popen([*facepin, "bulk", *flags, out, "--batch-size", "250"]) as job:
            done = kill_a_worker_midway(job, out, images)
        rows = pq.read_table(out).to_pylist()
        expected = numbers(map(json.loads, lines.read_text().splitlines()), f"{args.images}/")

    same = sum(expected[file] == values for file, values in numbers(rows).items())
    print(f"A worker was killed after {done:,} of {images:,} images; exit status {job.returncode}")
    print(f"{len(rows):,} rows, of which {same:,} equal facepin align's bit for bit")
    sys.exit(job.returncode or not images == len(rows) == same)


if __name__ == "__main__":
    main()

"""Requests a second beside the baseline's, and starting up."""

import statistics
import time
from argparse import Namespace

from http_figures import processes, uploads
from http_figures.wrk import Run, drive


def compare(args: Namespace) -> list[dict[str, str]]:
    one_face = uploads.single_faces(args.photos, 640, 480, 16)
    cases = [
        ("640 x 480, one face", one_face, "raw"),
        ("The same, multipart", one_face, "multipart"),
        ("The same, JSON", one_face, "JSON"),
        ("640 x 480, eight faces", uploads.groups(args.photos, 4, 2), "raw"),
        ("4000 x 3000, one face", uploads.single_faces(args.photos, 4000, 3000, 6), "raw"),
    ]
    rows = []
    with processes.baseline() as theirs, processes.facepin(args.flags) as ours:
        for server in (theirs, ours):  # A fresh fork first has to copy the pages that it writes to.
            drive(server, [photo.request() for photo in one_face], 1)
        for name, photos, form in cases:
            requests = [photo.request(form) for photo in photos]
            size = statistics.mean(len(photo.jpeg) for photo in photos)
            decoding, alone = _one_at_a_time(ours, requests)
            run = drive(ours, requests, args.seconds)
            row = {"JPEG": f"{name} ({size / 1000:,.0f} KB)", **_figures("facepin", run)}
            row["Alone, ms"] = f"{alone * 1000:.2f}"
            row["Decoding"] = f"{decoding / alone:.0%}"
            if form == "raw":
                peer = drive(theirs, requests, args.seconds)
                row |= {**_figures("dlib", peer), "Ratio": f"{run.rate / peer.rate:.1f}x"}
            rows.append(row)
    return rows


def _figures(name: str, run: Run) -> dict[str, str]:
    return {
        f"{name}, /s": f"{run.rate:,.0f}",
        f"{name} p50, p99, ms": f"{run.p50:.1f}, {run.p99:.1f}",
    }


def _one_at_a_time(server: processes.Running, requests: list) -> tuple[float, float]:
    """The mean seconds of decoding, and of a whole round trip, with one connection."""
    before = server.stage_seconds().get("decode", 0)
    run = drive(server, requests, 1, connections=1)
    return (server.stage_seconds()["decode"] - before) / run.answers, 1 / run.rate


def start_up(args: Namespace) -> list[dict[str, str]]:
    """Three starts. If the kernels are not cached yet, the first one compiles them."""
    requests = [photo.request() for photo in uploads.single_faces(args.photos, 640, 480, 16)]
    rows = []
    for start in range(1, 4):
        with processes.facepin(args.flags) as server:
            row = {"Start": str(start), "Ready, s": f"{server.ready_seconds:.2f}"}
            row["Idle, MB"] = f"{server.megabytes():.0f}"
            began = time.perf_counter()
            server.send(requests[0])
            row["First request, ms"] = f"{(time.perf_counter() - began) * 1000:.1f}"
            drive(server, requests, args.seconds)
            rows.append(row | {"After load, MB": f"{server.megabytes():.0f}"})
    return rows

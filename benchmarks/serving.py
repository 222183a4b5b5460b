"""The HTTP service's throughput, its behaviour under a storm of retries, and its start-up time."""

import io
import json
import platform
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import mean, median

from PIL import Image

from context import AVX2_PYTHON, MAIN_PYTHON, Interpreter, RunOptions
from facepin import Aligner, decode_image
from facepin.pipeline.result import offered_includes
from inputs import LARGE, SMALL, BoxedPhoto, eight_faces, single_faces
from load import CONNECTIONS, LoadResult, MeasuredServer, Request, dlib_server, facepin_server
from mixed_load import MIX, container_server, peak_bytes, run_clients
from peers.dlib_peer import PUBLISHED
from report import Row, percent, significant, table, times

STORM = 600  # connections


def boxed(photos: Sequence[BoxedPhoto]) -> list[Request]:
    return [(f"/align?{photo.query}", photo.jpeg) for photo in photos]


def bare(photos: Sequence[BoxedPhoto]) -> list[Request]:
    return [("/align", photo.jpeg) for photo in photos]


def throughput(run: RunOptions) -> Iterator[str]:
    small, large = single_faces(run, SMALL), single_faces(run, LARGE)
    eight = eight_faces(run)
    cases = {
        "640 x 480, bare": bare(small),
        "640 x 480, one box": boxed(small),
        "640 x 480, eight boxes": boxed(eight),
        "4000 x 3000, one box": boxed(large),
    }
    rounds, seconds = run.rounds, 1 if run.most else 2
    with facepin_server(MAIN_PYTHON) as ours, dlib_server(PUBLISHED) as theirs:
        servers = {"facepin": ours, "dlib": theirs}
        # Warm up, because a newly forked process is slow while it copies the pages it writes to.
        for server in servers.values():
            server.drive(boxed(small) + bare(small[:1]), 1)

        loads = {case: {name: [] for name in servers} for case in cases}
        for case, _, name in product(cases, range(rounds), servers):
            loads[case][name].append(servers[name].drive(cases[case], seconds))
        rows = [_rates(case, loads[case], "rate") for case in cases]
        for row, (case, requests) in zip(rows, cases.items(), strict=True):
            row["facepin's p99, ms"] = f"{median(one.p99_ms for one in loads[case]['facepin']):.1f}"
            row["JPEG, KB"] = f"{mean(len(jpeg) for _, jpeg in requests) / 1e3:,.0f}"
        found = {name: _found(server, small) for name, server in servers.items()}
        method = f"""
            Requests a second from wrk, with {CONNECTIONS} connections on the servers' own cores,
            as the median of {rounds} alternating runs of {seconds} s. facepin has its
            default settings, and so logs every request. The dlib service is FastAPI with dlib's
            published model and its HOG detector, without upsampling, in a process for each core.
            facepin finds a face in {found["facepin"]} % of
            the bare photos, and dlib in {found["dlib"]} %."""
        yield table("Requests a second", rows, method)

        rows = [_rates(case, loads[case], "rate_by_cpu") for case in cases]
        for row, photos in zip(rows[1:], (small, eight, large), strict=True):
            row["Decoding alone"] = f"{1 / _decoding_seconds(photos, rounds):,.0f}"
        method = """
            The same runs, by the server's own CPU time, which leaves out wrk's. The last column is
            the ceiling that JPEG decoding sets: the rate of a process that does nothing but decode
            the part of each photo that its faces need."""
        yield table("Requests for each CPU-second", rows, method)

        rows = [_bare_and_boxed(ours, large, rounds)]
        method = f"""
            The mean round trip for {len(large)} JPEGs of 4000 x 3000, sent one at a time, in the
            median of {rounds} rounds."""
        yield table("A bare 12-megapixel photo", rows, method)


def _rates(case: str, loads: dict[str, list[LoadResult]], measure: str) -> Row:
    ours, dlib = (
        median(getattr(one, measure) for one in loads[name]) for name in ("facepin", "dlib")
    )
    row = {"Request": case, "facepin": f"{ours:,.0f}", "dlib": f"{dlib:,.0f}"}
    return row | {"Speed against dlib": times(ours / dlib)}


def _decoding_seconds(photos: Sequence[BoxedPhoto], rounds: int) -> float:
    aligner, laps = Aligner(), []
    parts = [(photo.jpeg, aligner.windows(photo.boxes)) for photo in photos]
    for _ in range(1 + rounds):  # The first round warms up.
        start = time.thread_time()
        for jpeg, windows in parts:
            decode_image(jpeg, windows=windows)
        laps.append((time.thread_time() - start) / len(parts))
    return median(laps[1:])


def _found(server: MeasuredServer, photos: Sequence[BoxedPhoto]) -> str:
    return percent([bool(json.loads(answer)["faces"]) for answer in server.send(bare(photos))[1]])


def _bare_and_boxed(server: MeasuredServer, photos: Sequence[BoxedPhoto], rounds: int) -> Row:
    laps = [[server.send(kind(photos))[0] for kind in (boxed, bare)] for _ in range(rounds)]
    given, without = map(median, zip(*laps, strict=True))
    return {
        "With a box, ms": significant(1e3 * given),
        "Bare, ms": significant(1e3 * without),
        "Time against that with a box": times(without / given),
        "Face found, %": _found(server, photos),
    }


def retry_storm(run: RunOptions) -> Iterator[str]:
    requests, seconds = boxed(single_faces(run, SMALL)), 2 if run.most else 4
    with facepin_server(MAIN_PYTHON) as server:
        server.drive(requests, 1)
        calm, storm = (server.drive(requests, seconds, count) for count in (CONNECTIONS, STORM))
    row = {
        f"{CONNECTIONS} connections": f"{calm.rate_by_cpu:,.0f}",
        f"{STORM} connections": f"{storm.rate_by_cpu:,.0f}",
        "Share kept": f"{storm.rate_by_cpu / calm.rate_by_cpu:.2f}",
        "Refused, %": f"{100 * storm.refused / storm.answers:.0f}",
        "Broken connections": str(storm.broken),
    }
    method = f"""
        Successful answers for each CPU-second of the service, over {seconds} s of 640 x 480 JPEGs
        with a box. Each connection sends again at once after any answer, a 503 included."""
    yield table("A storm of retries", [row], method)


def mixed_load(run: RunOptions) -> Iterator[str]:
    seconds = 3 if run.most else 30
    loads = {
        "One client with crowds": (["crowd"], seconds / 6),
        "Four with crowds, one with small photos": (["crowd"] * 4 + ["small"], seconds / 3),
        "Four with crowds; two each with small photos, thin images and streams": (MIX, seconds),
    }
    rows = []
    with container_server() as server:
        for name, (kinds, duration) in loads.items():
            row, outcomes = {"Clients": name}, run_clients(server, kinds, duration)
            for kind in sorted(outcomes.keys() & {"crowd", "small"}):
                answered = [1e3 * each.seconds for each in outcomes[kind] if each.status == 200]
                row[f"A {kind} photo, ms"] = significant(median(answered))
                row[f"Slowest {kind} photo, ms"] = significant(max(answered))
                row[f"Answered, {kind}"] = f"{len(answered)} of {len(outcomes[kind])}"
            rows.append(row | {"Peak memory, MiB": f"{peak_bytes(server) / 2**20:,.0f}"})
    method = f"""
        Median round trips, to a service on one core with the shipped container's limits. The last
        row runs for {seconds} s. A crowd has 2,700 copies of the sample face in 3 megapixels, a
        small photo is the sample, and a thin image is at least a million pixels wide."""
    yield table("Small photos beside costly ones", rows, method)


def start_up(run: RunOptions) -> Iterator[str]:
    photo = single_faces(run, SMALL)[0]
    requests = boxed([photo])

    def start(interpreter: Interpreter, count: int, **variables: str) -> Row:
        laps = []
        for _ in range(1 if run.most else count):
            with facepin_server(interpreter, **variables) as server:
                seconds = server.ready_seconds + server.send(requests)[0]
                used = server.cpu_seconds(), server.megabytes()
                laps.append((seconds, *used, max(_first_requests(server, photo))))
        seconds, cpu, memory, slowest = map(median, zip(*laps, strict=True))
        return {
            "Time, s": f"{seconds:.1f}",
            "CPU time, s": f"{cpu:.1f}",
            "Memory, MB": f"{memory:.0f}",
            "Slowest first request, ms": significant(1e3 * slowest),
        }

    with tempfile.TemporaryDirectory() as cache:
        rows = [
            {"Start": case} | start(MAIN_PYTHON, count, NUMBA_CACHE_DIR=cache)
            for case, count in (("The first, which compiles the kernels", 1), ("A later one", 5))
        ]
    if platform.machine() == "x86_64":
        start(AVX2_PYTHON, 1)
        case = "With kernels compiled ahead for x86-64-v3, as the container image has them"
        rows.append({"Start": case} | start(AVX2_PYTHON, 5))
    method = """
        From launching `facepin serve`, with its default settings, to its first answer. Each start
        but the first is the median of five. No container is started. The last column is the
        slowest of the first requests of each kind: every `include`, route and image format."""
    yield table("Starting the service", rows, method)


def _first_requests(server: MeasuredServer, photo: BoxedPhoto) -> Iterator[float]:
    """Yields the round trip, in seconds, of one request of each kind."""
    queries = ["", "effort=best", *(f"include={name}" for name in offered_includes(Aligner()))]
    requests = [(f"/align?{query}", photo.jpeg) for query in queries]
    for route, kind in product(("crop", "preview"), ("png", "jpeg", "webp")):
        requests.append((f"/align/{route}?format={kind}", photo.jpeg))
    for kind in ("PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"):
        Image.fromarray(photo.pixels).save(file := io.BytesIO(), kind)
        requests.append((f"/align?{photo.query}", file.getvalue()))
    for request in requests:
        yield server.send([request])[0]
    start = time.perf_counter()
    with server.stream() as socket:
        for _ in range(2):
            socket.send(photo.jpeg)
            socket.recv()
    yield time.perf_counter() - start

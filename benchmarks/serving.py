"""The HTTP service's throughput, its behaviour under a storm of retries, and its start-up time."""

import json
import platform
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from itertools import product

from context import AVX2_PYTHON, MAIN_PYTHON, Interpreter, RunOptions
from inputs import LARGE, SMALL, BoxedPhoto, eight_faces, single_faces
from load import CONNECTIONS, LoadResult, MeasuredServer, Request, dlib_server, facepin_server
from peers.dlib_peer import PUBLISHED
from report import Row, percent, significant, table, times

STORM = 600  # connections


def boxed(photos: Sequence[BoxedPhoto]) -> list[Request]:
    return [(f"/align?{photo.query}", photo.jpeg) for photo in photos]


def bare(photos: Sequence[BoxedPhoto]) -> list[Request]:
    return [("/align", photo.jpeg) for photo in photos]


def throughput(run: RunOptions) -> Iterator[str]:
    small, large = single_faces(run, SMALL), single_faces(run, LARGE)
    cases = {
        "640 x 480, bare": bare(small),
        "640 x 480, one box": boxed(small),
        "640 x 480, eight boxes": boxed(eight_faces(run)),
        "4000 x 3000, one box": boxed(large),
    }
    rounds, seconds = (1, 1) if run.most else (2, 2)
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
            row["facepin's p99, ms"] = f"{min(one.p99_ms for one in loads[case]['facepin']):.1f}"
            row["JPEG, KB"] = f"{statistics.mean(len(jpeg) for _, jpeg in requests) / 1e3:,.0f}"
        found = {name: _found(server, small) for name, server in servers.items()}
        method = f"""
            Requests a second from wrk, with {CONNECTIONS} connections on the servers' own cores,
            in each server's faster of {rounds} alternating runs of {seconds} s. facepin has its
            default settings, and so logs every request. The dlib service is FastAPI with dlib's
            published model and its HOG detector, without upsampling, in a process for each core.
            facepin finds a face in {found["facepin"]} % of
            the bare photos, and dlib in {found["dlib"]} %."""
        yield table("Requests a second", rows, method)

        rows = [_rates(case, loads[case], "rate_by_cpu") for case in cases]
        method = "The same runs, by the server's own CPU time, which leaves out wrk's."
        yield table("Requests for each CPU-second", rows, method)

        rows = [_bare_and_boxed(ours, large)]
        method = f"""
            The mean round trip for {len(large)} JPEGs of 4000 x 3000, sent one at a time, in the
            fastest of three rounds."""
        yield table("A bare 12-megapixel photo", rows, method)


def _rates(case: str, loads: dict[str, list[LoadResult]], measure: str) -> Row:
    ours, dlib = (max(getattr(one, measure) for one in loads[name]) for name in ("facepin", "dlib"))
    row = {"Request": case, "facepin": f"{ours:,.0f}", "dlib": f"{dlib:,.0f}"}
    return row | {"Speed against dlib": times(ours / dlib)}


def _found(server: MeasuredServer, photos: Sequence[BoxedPhoto]) -> str:
    return percent([bool(json.loads(answer)["faces"]) for answer in server.send(bare(photos))[1]])


def _bare_and_boxed(server: MeasuredServer, photos: Sequence[BoxedPhoto]) -> Row:
    laps = [[server.send(kind(photos))[0] for kind in (boxed, bare)] for _ in range(3)]
    given, without = map(min, zip(*laps, strict=True))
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


def start_up(run: RunOptions) -> Iterator[str]:
    requests = boxed(single_faces(run, SMALL)[:1])

    def start(interpreter: Interpreter, count: int, **variables: str) -> Row:
        laps = []
        for _ in range(1 if run.most else count):
            with facepin_server(interpreter, **variables) as server:
                seconds = server.ready_seconds + server.send(requests)[0]
                laps.append((seconds, server.cpu_seconds(), server.megabytes()))
        seconds, cpu, memory = min(laps)
        return {
            "Time, s": f"{seconds:.1f}",
            "CPU time, s": f"{cpu:.1f}",
            "Memory, MB": f"{memory:.0f}",
        }

    with tempfile.TemporaryDirectory() as cache:
        rows = [
            {"Start": case} | start(MAIN_PYTHON, count, NUMBA_CACHE_DIR=cache)
            for case, count in (("The first, which compiles the kernels", 1), ("A later one", 3))
        ]
    if platform.machine() == "x86_64":
        start(AVX2_PYTHON, 1)
        case = "With kernels compiled ahead for x86-64-v3, as the container image has them"
        rows.append({"Start": case} | start(AVX2_PYTHON, 3))
    method = """
        From launching `facepin serve`, with its default settings, to its first answer. Each start
        but the first is the fastest of three. No container is started."""
    yield table("Starting the service", rows, method)

"""Overload, a long run, and shutting down under load."""

import http.client
import signal
import statistics
import time
from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import httpx

from http_figures import processes, uploads
from http_figures.wrk import drive

OVERLOAD = 10
CONNECTIONS = 800
QUEUED = 350  # About so many connections wait for an answer at any time.


def overload(args: Namespace) -> list[dict[str, str]]:
    """The requests are costly ones: wrk could not send ten times as many cheap ones."""
    groups = uploads.groups(args.photos, 6, 4, 19)
    crowds = [uploads.Photo(photo.jpeg, photo.boxes * 12) for photo in groups[10:]]
    photos = groups[:10] + crowds + uploads.single_faces(args.photos, 4000, 3000, 1)
    requests = [photo.request() for photo in photos]
    with processes.facepin(args.flags) as server, ThreadPoolExecutor(1) as pool:
        answers = [server.send(request).content for request in requests]
        capacity = drive(server, requests, 3).rate
        normal = statistics.median(_seconds(server.send, requests[0]) for _ in range(20))
        # A refused client spends some of its time on the request, and the rest on the pause.
        pause = round(1000 * (CONNECTIONS - QUEUED) / (OVERLOAD * capacity) * 0.6)
        load = pool.submit(
            drive, server, requests, args.seconds, CONNECTIONS, pause_ms=pause, answers=answers
        )
        probes, memory = [], []
        while not load.done():
            probes += [_seconds(server.client.get, path) for path in ("/readyz", "/metrics")]
            memory.append(server.megabytes())
            wait([load], timeout=0.25)
        ended, run = time.perf_counter(), load.result()
        while _seconds(server.send, requests[0]) > 1.5 * normal:
            if time.perf_counter() > ended + 30:
                raise SystemExit("latency did not return to normal")
        recovery = time.perf_counter() - ended
        offered = run.answers / run.seconds
        figures = {
            "Capacity, requests a second": f"{capacity:,.0f}",
            "Offered": f"{offered:,.0f} ({offered / capacity:.1f}x) for {run.seconds:.0f} s",
            "Right 200s": f"{run.answers - run.refused:,}",
            "503s with Retry-After": f"{run.refused:,}",
            "Other answers, broken connections": f"{run.wrong}, {run.broken}",
            "Probes and /metrics: median, slowest": (
                f"{statistics.median(probes) * 1000:.0f} ms, {max(probes) * 1000:.0f} ms"
            ),
            "Peak memory": f"{max(memory):.0f} MB",
            "Normal latency again after": f"{recovery:.2f} s",
        }
    return [{"Overload": name, "Figure": figure} for name, figure in figures.items()]


def _seconds(call, argument) -> float:
    start = time.perf_counter()
    call(argument).raise_for_status()
    return time.perf_counter() - start


def soak(args: Namespace) -> list[dict[str, str]]:
    """Thumbnails, to keep it short: in all three forms, and one in 25 truncated."""
    photos = uploads.single_faces(args.photos, 160, 120, 8)
    requests = [photo.request(form) for photo in photos for form in ("raw", "multipart", "JSON")]
    requests.append(uploads.Photo(photos[0].jpeg[:2000], photos[0].boxes).request())
    rows, sent = [], 0
    with processes.facepin(args.flags) as server:
        for share in (0.05, 0.25, 0.5, 0.75, 1):
            while sent < share * args.requests:
                sent += drive(server, requests, args.seconds).answers
            rows.append({"Requests": f"{sent:,}", "Memory, MB": f"{server.megabytes():.1f}"})
    return rows


def sigterm(args: Namespace) -> list[dict[str, str]]:
    """Clients keep sending, and reconnecting, until the port is closed."""
    photos = uploads.groups(args.photos, 4, 2) + uploads.single_faces(args.photos, 4000, 3000, 1)
    with processes.facepin(args.flags) as server, ThreadPoolExecutor(20) as pool:
        clients = [pool.submit(_until_refused, server, photo.request()) for photo in photos * 4]
        time.sleep(args.seconds)
        server.process.send_signal(signal.SIGTERM)
        signalled = time.perf_counter()
        while server.client.get("/readyz").is_success:
            time.sleep(0.005)
        not_ready = time.perf_counter() - signalled
        status = server.process.wait()
        stopped = time.perf_counter() - signalled
        outcomes = sum((client.result() for client in clients), Counter())
    return [
        {
            "Answered 200": f"{outcomes.pop(200):,}",
            "Lost or failed": str(dict(outcomes) or 0),
            "Not ready after": f"{not_ready * 1000:.0f} ms",
            "Exited after": f"{stopped:.1f} s",
            "Exit status": str(status),
        }
    ]


def _until_refused(server: processes.Running, request: httpx.Request) -> Counter:
    outcomes: Counter = Counter()
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    while True:
        try:
            connection.request("POST", request.url.raw_path.decode(), request.read())
            with connection.getresponse() as response:
                response.read()
            outcomes[response.status] += 1
        except ConnectionRefusedError:
            return outcomes
        except (OSError, http.client.HTTPException) as error:
            outcomes[type(error).__name__] += 1
            connection.close()

"""A mix of costly and small requests, sent to a service with the shipped container's limits."""

import io
import json
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from websockets.sync.client import connect

from servers import running_server
from steady_load import RequestOutcome
from support import ROOT, SAMPLE_PHOTO

_TIMEOUT_SECONDS = 300  # On a busy machine, the service may get only a small share of its core.
_ONE_CORE = "import os; os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})"


def crowd_photo(across, down=1, side=120):
    """A JPEG of the sample face, repeated in a grid of squares of `side` pixels."""
    face = Image.open(SAMPLE_PHOTO).crop((160, 55, 290, 185)).resize((side, side))
    return _saved(Image.fromarray(np.tile(face, (down, across, 1))), "JPEG", quality=90)


def thin_image(width, height=1):
    """A black TIFF, whose file is tiny."""
    return _saved(Image.new("L", (width, height)), "TIFF", compression="tiff_adobe_deflate")


def _saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def peak_bytes(server):
    """The most memory that a server of one process has used so far. This needs Linux."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


@contextmanager
def container_server():
    """A service on one core, with the limits that docker-compose.yml sets."""
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    variables = compose["services"]["facepin"]["environment"]
    limits = {name: value for name, value in variables.items() if name.startswith("FACEPIN_MAX_")}
    with running_server(env=limits, patch=_ONE_CORE) as server:
        server.client.timeout = _TIMEOUT_SECONDS
        yield server


def run_clients(server, kinds, seconds):
    """Runs a client for each of `kinds`, all at once, and returns the outcomes of each kind.

    A kind is "small", "crowd", "thin" or "stream". Each client sends one request at a time.
    """
    small, crowd = SAMPLE_PHOTO.read_bytes(), crowd_photo(60, 45, 33)
    thin = [thin_image(*size) for size in ((1_000_000, 1), (1_000_000, 50), (16_000_000, 1))]
    outcomes, end = defaultdict(list), time.monotonic() + seconds

    def repeat(kind, send, bodies):
        while time.monotonic() < end:
            for body in bodies:
                start = time.perf_counter()
                status = send(body)
                outcomes[kind].append(RequestOutcome(status, time.perf_counter() - start))
                time.sleep(0.05)

    def post(kind, path, bodies):
        repeat(kind, lambda body: server.client.post(path, content=body).status_code, bodies)

    def stream():
        url = f"ws://127.0.0.1:{server.port}/align/stream"
        with connect(url, proxy=None, max_size=None) as socket:

            def send(frame):
                socket.send(frame)
                return json.loads(socket.recv(_TIMEOUT_SECONDS)).get("error", {}).get("status", 200)

            repeat("stream", send, [small] * 5 + [crowd] * 2)

    clients = {
        "small": lambda: post("small", "/align", [small]),
        "crowd": lambda: post("crowd", "/align", [crowd]),
        "thin": lambda: post("thin", "/align?min_size=24", thin),
        "stream": stream,
    }
    with ThreadPoolExecutor(len(kinds)) as pool:
        list(pool.map(lambda kind: clients[kind](), kinds))
    return outcomes


MIX = ["small"] * 2 + ["crowd"] * 4 + ["thin"] * 2 + ["stream"] * 2

"""Load from wrk, which shares the server's cores."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx

from http_figures.processes import Running


@dataclass
class Run:
    answers: int
    seconds: float
    refused: int  # answers with an error status
    broken: int  # socket errors and time-outs
    wrong: int  # answers that were neither the expected one nor a 503 with Retry-After
    p50: float  # milliseconds
    p99: float

    @property
    def rate(self) -> float:
        """Successes a second. Any failure would make the figure meaningless."""
        if self.refused or self.broken:
            raise SystemExit(f"requests failed: {self}")
        return self.answers / self.seconds


def drive(
    server: Running,
    requests: Sequence[httpx.Request],
    seconds: int,
    connections: int = 12,
    *,
    pause_ms: int | None = None,
    answers: Sequence[bytes] = (),
) -> Run:
    """With `pause_ms`, connections wait so long on average between requests, and check answers."""
    with tempfile.TemporaryDirectory() as folder:
        for number, request in enumerate(requests, 1):
            Path(folder, f"{number}.request").write_bytes(on_the_wire(request))
        for number, answer in enumerate(answers, 1):
            Path(folder, f"{number}.answer").write_bytes(answer)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        command += ["-s", Path(__file__).with_name("cycle.lua"), f"http://127.0.0.1:{server.port}"]
        command += ["--", folder, str(len(requests)), str(pause_ms)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return Run(**json.loads(printed.splitlines()[-1]))


def on_the_wire(request: httpx.Request) -> bytes:
    lines = [b"POST %b HTTP/1.1" % request.url.raw_path, *map(b": ".join, request.headers.raw)]
    return b"\r\n".join([*lines, b"", request.read()])

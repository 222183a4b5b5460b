"""Starts servers on the loopback interface, and loads them with wrk on the same cores."""

import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil
from websockets.sync.client import ClientConnection, connect

from context import MAIN_PYTHON, Interpreter
from stack import free_port

Request = tuple[str, bytes]  # the path and query of a POST, and its body
CONNECTIONS = 12


@dataclass(frozen=True)
class LoadResult:
    answers: int
    refused: int  # answers with an error status
    broken: int  # socket errors and time-outs
    seconds: float
    p99_ms: float
    cpu_seconds: float  # the CPU time that the server used

    @property
    def rate(self) -> float:
        if self.refused or self.broken or not self.answers:
            raise RuntimeError(f"requests failed, so their rate means nothing: {self}")
        return self.answers / self.seconds

    @property
    def rate_by_cpu(self) -> float:
        """Successes for each CPU-second of the server."""
        return (self.answers - self.refused) / self.cpu_seconds


@dataclass(frozen=True)
class MeasuredServer:
    process: psutil.Process
    port: int
    ready_seconds: float

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def megabytes(self) -> float:
        """The memory of all the server's processes, with shared pages counted once."""
        own = sum(child.memory_full_info().uss for child in self._processes()[1:])
        return (self.process.memory_info().rss + own) / 1e6

    def send(self, requests: Sequence[Request]) -> tuple[float, list[bytes]]:
        """Sends the requests one at a time. Returns the mean round trip in s, and the bodies."""
        answers = []
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.connect()
            start = time.perf_counter()
            for path, body in requests:
                connection.request("POST", path, body)
                response = connection.getresponse()
                answers.append(response.read())
                if response.status != 200:
                    raise RuntimeError(f"{path} gave {response.status}: {answers[-1][:300]!r}")
            return (time.perf_counter() - start) / len(requests), answers

    def stream(self, query: str = "") -> ClientConnection:
        url = f"ws://127.0.0.1:{self.port}/align/stream?lossless=true&{query}"
        return connect(url, compression=None, proxy=None)

    def drive(
        self, requests: Sequence[Request], seconds: int, clients: int = CONNECTIONS
    ) -> LoadResult:
        with tempfile.TemporaryDirectory() as folder:
            for number, (path, body) in enumerate(requests, 1):
                head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}"
                Path(folder, f"{number}.request").write_bytes(f"{head}\r\n\r\n".encode() + body)
            command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "30s"]
            command += ["-s", Path(__file__).with_name("cycle.lua")]
            command += [f"http://127.0.0.1:{self.port}", "--", folder, str(len(requests))]
            before = self.cpu_seconds()
            printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            used = self.cpu_seconds() - before
        self._wait_until_idle()
        return LoadResult(**json.loads(printed.splitlines()[-1]), cpu_seconds=used)

    def _wait_until_idle(self) -> None:
        """Waits for leftover requests to finish, so that they do not slow the next measurement."""
        for _ in range(100):
            before = self.cpu_seconds()
            time.sleep(0.1)
            if self.cpu_seconds() - before < 0.025:
                return

    def _processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]


@contextmanager
def facepin_server(
    interpreter: Interpreter, *flags: str, **variables: str
) -> Iterator[MeasuredServer]:
    """Runs `facepin serve`. As by default, it logs every request and records every metric."""
    with _serving(interpreter, ["-m", "facepin", "serve", *flags], variables) as server:
        yield server


@contextmanager
def dlib_server(model: Path) -> Iterator[MeasuredServer]:
    with _serving(MAIN_PYTHON, [Path(__file__).with_name("dlib_service.py"), model], {}) as server:
        yield server


@contextmanager
def _serving(
    interpreter: Interpreter, arguments: list, variables: dict[str, str]
) -> Iterator[MeasuredServer]:
    port, start = free_port(), time.perf_counter()
    command, env = (
        [interpreter.python, *arguments, "--port", str(port)],
        interpreter.environment(**variables),
    )
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    raise RuntimeError(f"the server did not start: {command}")
                time.sleep(0.02)
            yield MeasuredServer(process, port, time.perf_counter() - start)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGINT)


def _is_ready(port: int) -> bool:
    with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False

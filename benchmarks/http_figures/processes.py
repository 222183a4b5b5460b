"""The servers under test."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families


@dataclass
class Running:
    process: subprocess.Popen
    port: int
    client: httpx.Client
    ready_seconds: float

    def send(self, request: httpx.Request) -> httpx.Response:
        path, body = request.url.raw_path.decode(), request.read()
        return self.client.post(path, content=body, headers=request.headers).raise_for_status()

    def megabytes(self) -> float:
        """All that the first process has resident, and what the others do not share with it."""
        first = self.process.pid
        others = Path(f"/proc/{first}/task/{first}/children").read_text().split()
        private = [(other, f"Private_{kind}") for other in others for kind in ("Clean", "Dirty")]
        kibibytes = 0
        for process, field in [(first, "Rss"), *private]:
            report = Path(f"/proc/{process}/smaps_rollup").read_text()
            kibibytes += int(report.partition(f"{field}:")[2].split()[0])
        return kibibytes * 1024 / 1e6

    def stage_seconds(self) -> dict[str, float]:
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return {
            sample.labels["stage"]: sample.value
            for family in families
            for sample in family.samples
            if sample.name == "facepin_stage_duration_seconds_sum"
        }


def facepin(flags: list[str]):
    """With its default settings, so it logs every request and keeps every metric."""
    return _running("-m", "facepin", "serve", *flags)


def baseline():
    return _running(str(Path(__file__).with_name("baseline.py")))


@contextmanager
def _running(*command: str) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    start = time.perf_counter()
    arguments = [sys.executable, *command, "--port", str(port)]
    with client, subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        try:
            while not _is_ready(client):
                if process.poll() is not None:
                    sys.exit(f"{' '.join(command)} did not start")
                time.sleep(0.02)
            yield Running(process, port, client, time.perf_counter() - start)
        finally:
            process.send_signal(signal.SIGINT)


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/readyz").is_success
    return False

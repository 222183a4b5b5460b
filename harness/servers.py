"""A real `facepin serve` process, for tests and benchmarks."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

SERVE = [sys.executable, "-m", "facepin", "serve"]
FIRST_START = 180  # seconds; it may have to compile the kernels


class ServiceProcess:
    """A running service, with its `url` and `port`, an httpx `client`, and its parsed `log`."""

    def __init__(self, process):
        self.process = process
        self.log = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        for line in self.process.stdout:
            if line.endswith(b"\n"):  # A killed server may leave half a line.
                self.log.append(json.loads(line))

    def finish_log(self):
        """Waits for the reader thread to reach the log's end, so that the pipe can be closed."""
        self._reader.join(30)

    def wait_until_ready(self):
        self.url = self.logged(message="ready", seconds=FIRST_START)["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def logged(self, seconds=20, **fields):
        """Waits for a log line with these fields, and returns the first one."""

        def find():
            ended = not self._reader.is_alive()
            line = next((line for line in self.log if fields.items() <= line.items()), None)
            assert line or not ended, f"the server ended without logging {fields}: {self.log}"
            return line

        return eventually(find, seconds)

    def metric(self, name, **labels):
        """Returns the sum of the Prometheus samples that have this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.client.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)


@contextmanager
def running_server(*flags, env=None, patch=None, program=None):
    """Start `facepin serve FLAGS` on a free port of loopback, and stop it afterwards.

    `patch` is Python code that the server runs first. `program` is another installation's
    `facepin` command.
    """
    patched = [sys.executable, "-c", f"{patch}\nimport facepin.cli as c; exit(c.main())", "serve"]
    serve = [program, "serve"] if program else SERVE
    command = [*(patched if patch else serve), "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(env)) as process:
        server = ServiceProcess(process)
        try:
            server.wait_until_ready()
            with server.client:
                yield server
            # Windows cannot send SIGINT to a single process. There, SIGTERM kills it.
            process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
            process.wait(30)
        finally:
            process.kill()
            server.finish_log()


def environment(extra=None):
    """Returns the variables for a child process, without the developer's own FACEPIN_ settings."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("FACEPIN_")}
    return clean | (extra or {})


def eventually(check, seconds=20):
    """Calls `check` until it returns a true value, and returns that. Fails after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"not so after {seconds} s"
        time.sleep(0.02)
    return value

"""Runs the services of docker-compose.yml (facepin, nginx, Prometheus) as local processes.

Their configuration is the shipped one, with other addresses and paths, and quicker scrapes.
"""

import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from servers import eventually, running_server
from support import ROOT

DEPLOY = ROOT / "deploy"
SCRAPE_SECONDS = 0.5
# Debian keeps nginx outside a user's PATH.
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
PROMETHEUS = shutil.which("prometheus")


class Replica:
    """A service with one process, which keeps its port when it starts again."""

    def __init__(self, flags):
        self._flags, self._stack, self.port = flags, ExitStack(), 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def start(self):
        flags = ["--port", self.port, "--processes", 1, "--forwarded-allow-ips", "*", *self._flags]
        self.server = self._stack.enter_context(running_server(*flags))
        self.port = self.server.port

    def stop(self, signal):
        """Sends the signal, and returns the process's exit status."""
        self.server.process.send_signal(signal)
        return self.server.process.wait(60)


class Program:
    """An external server on a free port. Subclasses define `prepare` and `is_ready`."""

    def __init__(self):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=f"http://{self.address}", timeout=60, trust_env=False)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @contextmanager
    def running(self):
        with tempfile.TemporaryDirectory() as folder, self.client:
            self.folder = Path(folder)
            self.folder.chmod(0o755)  # Under root, nginx's workers are another user.
            with started(self.prepare(), self.folder / "output") as process:
                eventually(lambda: process.poll() is not None or self._answers(), 60)
                assert process.poll() is None, self.output
                yield self

    def _answers(self):
        with suppress(httpx.TransportError):
            return self.is_ready()


class Gateway(Program):
    """nginx in front of the replicas. `changes` maps text in nginx.conf to its replacement."""

    def __init__(self, replica_ports, changes=None):
        super().__init__()
        self._replica_ports, self._changes = replica_ports, changes or {}

    def prepare(self):
        servers = "; server ".join(f"127.0.0.1:{port} max_fails=0" for port in self._replica_ports)
        changes = {
            "resolver 127.0.0.11 valid=1s ipv6=off;": "",
            "facepin:8000 resolve max_fails=0": servers,
            "listen 8080": f"listen {self.address}",
            "/tmp/": f"{self.folder}/",
        }
        text = (DEPLOY / "gateway/nginx.conf").read_text()
        for shipped, local in (changes | self._changes).items():
            assert shipped in text
            text = text.replace(shipped, local)
        (self.folder / "nginx.conf").write_text(text)
        return [NGINX, "-e", "stderr", "-g", "daemon off;", "-c", self.folder / "nginx.conf"]

    def is_ready(self):
        return self.client.get("/healthz")


class Prometheus(Program):
    def __init__(self, replica_ports):
        super().__init__()
        self._targets = [f"127.0.0.1:{port}" for port in replica_ports]

    def prepare(self):
        shutil.copytree(DEPLOY / "prometheus", self.folder, dirs_exist_ok=True)
        file = self.folder / "prometheus.yml"
        config = yaml.safe_load(file.read_text())
        often = f"{SCRAPE_SECONDS * 1000:.0f}ms"
        config["global"] |= {"scrape_interval": often, "evaluation_interval": often}
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": self._targets}]
        file.write_text(yaml.safe_dump(config))
        return [
            PROMETHEUS,
            f"--config.file={file}",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address={self.address}",
        ]

    def is_ready(self):
        return self.client.get("/-/ready").is_success

    def values(self, query):
        answer = self.client.get("/api/v1/query", params={"query": query}).json()
        assert answer["status"] == "success", answer
        return [float(series["value"][1]) for series in answer["data"]["result"]]

    def total(self, query):
        return sum(self.values(query))

    def wait_for_scrapes(self):
        """Waits until Prometheus has scraped every replica once more."""
        now = self.total("vector(time())")
        fresh = f'up{{job="facepin"}} == 1 and timestamp(up) > {now}'
        eventually(lambda: len(self.values(fresh)) == len(self._targets), 60)


@contextmanager
def started(command, output):
    with (
        output.open("ab") as file,
        subprocess.Popen(command, stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]

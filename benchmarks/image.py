"""A built image's size, start-up and memory, confined as docker-compose.yml confines it. Linux.

python benchmarks/image.py facepin [--engine podman]

It exits with an error if a container does not answer, is not healthy, or does not stop cleanly.
"""

import argparse
import io
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import yaml
from PIL import Image

from peers.markdown import print_table

ROOT = Path(__file__).parents[1]
REPLICA = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["facepin"]
LIMITS = {name: value for name, value in REPLICA["environment"].items() if "_MAX_" in name}
PHOTO = (ROOT / "service/facepin/samples/astronaut.jpg").read_bytes()
ALIGN = "/align?box=178,74,270,172"
OLDER_CPU = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}


class Container:
    def __init__(self, engine, name, client):
        self.engine, self.name, self.client = engine, name, client

    def inside(self, *command):
        return call(self.engine, "exec", self.name, *command)

    def peak_megabytes(self):
        status = self.inside("cat", "/proc/1/status")
        return f"{int(status.partition('VmHWM:')[2].split()[0]) * 1024 / 1e6:,.0f}"

    def wait_until_ready(self):
        for _ in range(3000):
            with suppress(httpx.TransportError):
                return self.client.get("/readyz").raise_for_status()
            time.sleep(0.1)
        sys.exit(f"it did not start: {call(self.engine, 'logs', self.name)}")


@contextmanager
def running(args, variables, tmpfs=True):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"FACEPIN_HOST": "127.0.0.1", "FACEPIN_PORT": port, **LIMITS, **variables}
    flags = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--network=host"]
    flags += [f"--env={name}={value}" for name, value in variables.items()]
    flags += ["--tmpfs=/tmp" if tmpfs else "--tmpfs=/tmp:ro", "--env=FACEPIN_PROCESSES=1"]
    flags += ["--env=FACEPIN_THREADS=1", f"--memory={REPLICA['memswap_limit']}"]
    name = call(args.engine, "run", "--detach", *flags, args.image)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as web:
            container = Container(args.engine, name, web)
            container.wait_until_ready()
            yield container
        call(args.engine, "stop", name)
        if (status := call(args.engine, "wait", name)) != "0":
            sys.exit(f"it stopped with status {status}")
    finally:
        call(args.engine, "rm", "--force", name)


def call(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout.strip()


def start_up(args, health_check):
    cases = {
        "On the kind of CPU that built it": ({}, True),
        "On another kind": (OLDER_CPU, True),
        "With no writable folder": ({}, False),
    }
    rows, landmarks = [], []
    for name, (variables, tmpfs) in cases.items():
        with running(args, variables, tmpfs) as container:
            metrics = container.client.get("/metrics").text
            seconds = float(metrics.partition('cpu_seconds_total{process="0"}')[2].split()[0])
            answer = container.client.post(ALIGN, content=PHOTO).raise_for_status().json()
            landmarks.append(np.array(answer["faces"][0]["landmarks"]))
            container.inside(*health_check)
            row = {"Start": name, "CPU time until ready, s": f"{seconds:.1f}"}
            row["Peak memory, MB"] = container.peak_megabytes()
            row["Landmarks differ by, px"] = f"{np.abs(landmarks[-1] - landmarks[0]).max():.2f}"
            rows.append(row)
    return rows


def costliest_photos(args):
    """Several at once, of as many pixels as the limit allows."""
    side = int(int(LIMITS["FACEPIN_MAX_PIXELS"]) ** 0.5)
    picture = Image.open(io.BytesIO(PHOTO)).resize((side, side), Image.Resampling.NEAREST)
    rows = []
    for form, options in (("JPEG", {}), ("PNG", {}), ("WEBP", {"method": 0})):
        picture.save(file := io.BytesIO(), form, **options)
        with running(args, {}) as container, ThreadPoolExecutor(3) as pool:

            def send(route, client=container.client, photo=file):
                return client.post(f"{route}?box=2500,1000,3800,2400", content=photo.getvalue())

            routes = ["/align", "/align/crop", "/align/preview"]
            statuses = [str(answer.status_code) for answer in pool.map(send, routes)]
            row = {f"{side} x {side} pixels": form, "Align, crop, preview": ", ".join(statuses)}
            rows.append(row | {"Peak memory, MB": container.peak_megabytes()})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image")
    parser.add_argument("--engine", default="docker", help="docker or podman")
    args = parser.parse_args()
    (image,) = json.loads(call(args.engine, "image", "inspect", args.image))
    # podman keeps it beside the configuration, and Docker inside.
    _, *health_check = (image | image["Config"])["Healthcheck"]["Test"]
    print(f"{image['Size'] / 1e6:.0f} MB, as user {image['Config']['User']}\n")
    print_table(start_up(args, health_check))
    print()
    print_table(costliest_photos(args))


if __name__ == "__main__":
    main()

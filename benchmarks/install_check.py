"""Install facepin as a user would, and use it. Needs uv, git and Linux, and takes some minutes.

The first Python gets a wheel of the working tree, and the second the last commit by its git URL.
Each runs outside the checkout, without root's rights, with a read-only install and home folder.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[1]
BOX = "178,74,270,172"
NOSE_TIP = (224, 127)  # in the sample photo
HEIC_START = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
SMALL_MODEL = ("--stages", "2", "--trees", "32", "--views", "1")
# Root may write anywhere. In a user namespace it is an ordinary owner of its files.
AS_USER = ("unshare", "--map-user=1000", "--map-group=1000") if os.geteuid() == 0 else ()


class Installation:
    def __init__(self, folder: Path, python: str, url: str) -> None:
        self.venv, self.home, self.work = folder / "venv", folder / "home", folder / "work"
        self.url = url
        self.home.mkdir(parents=True)
        self.work.mkdir()
        subprocess.run(["uv", "venv", "-q", "--python", python, self.venv], cwd=folder, check=True)

    @contextmanager
    def read_only(self, requirement: str) -> Iterator[None]:
        # Copies, since the modes of linked files would change in uv's cache too.
        install = ["uv", "pip", "install", "-q", "--link-mode=copy", "--python", self.venv]
        subprocess.run([*install, f"{requirement} @ {self.url}"], cwd=self.work, check=True)
        subprocess.run(["chmod", "-R", "a-w", self.venv, self.home], check=True)
        try:
            refused = all(self.run("touch", place / "x")[0] for place in (self.venv, self.home))
            expect(f"{requirement} installs, and the user cannot write there or at home", refused)
            yield
        finally:
            subprocess.run(["chmod", "-R", "u+w", self.venv, self.home], check=True)

    def start(self, *command: str | Path) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*AS_USER, *command],
            cwd=self.work,
            env={"HOME": str(self.home), "PATH": f"{self.venv / 'bin'}:{os.defpath}"},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *command: str | Path) -> tuple[int, str]:
        with self.start(*command) as process:
            output = process.communicate()[0]
        return process.returncode, output

    def succeeds(self, claim: str, *command: str | Path) -> str:
        status, output = self.run(*command)
        expect(claim, status == 0, output)
        return output

    def lacks(self, extra: str, *command: str | Path) -> None:
        status, output = self.run(*command)
        named = status == 1 and names_command(output, extra) and "Traceback" not in output
        expect(f"the missing extra '{extra}' names its command", named, output)


def expect(claim: str, holds: bool, evidence: str = "") -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{evidence}")
    print(f"  ok: {claim}", flush=True)


def names_command(message: str, extra: str) -> bool:
    return f'pip install ".[{extra}]"' in message


def finds_nose(result: str) -> bool:
    return math.dist(json.loads(result)["faces"][0]["landmarks"][30], NOSE_TIP) < 5


def check_plain(user: Installation) -> None:
    (packages,) = user.venv.glob("lib/python*/site-packages")
    typed = all((packages / name / "py.typed").exists() for name in ("facepin", "facepin_trainer"))
    expect("both packages have py.typed", typed)
    heavy = [name for name in ("scipy", "matplotlib", "torch", "ray") if (packages / name).exists()]
    expect("no extra came with it", not heavy, str(heavy))
    user.lacks("trainer", "facepin-trainer", "check", ".")
    user.lacks("ray", "facepin", "bulk", ".", "--out", "faces")

    sample = packages / "facepin/samples/astronaut.jpg"
    line = user.succeeds("facepin align runs", "facepin", "align", sample, "--box", BOX)
    expect("it prints only its result", len(line.splitlines()) == 1, line)
    expect("it finds the sample's nose", finds_nose(line), line)
    with user.start("facepin", "serve", "--port", "0", "--drain-delay", "0") as server:
        try:
            check_service(server, sample)
        finally:
            server.terminate()
        log = server.communicate()[0]
    expect("the service stops cleanly", server.returncode == 0, log)


def check_service(server: subprocess.Popen[str], sample: Path) -> None:
    log = [""]
    for line in server.stdout:
        log.append(line)
        if '"ready"' in line:
            break
    expect("facepin serve starts", '"ready"' in log[-1], "".join(log))
    with httpx.Client(base_url=json.loads(log[-1])["url"], timeout=60, trust_env=False) as web:
        answer = web.post("/align", params={"box": BOX}, content=sample.read_bytes())
        expect("/align finds the nose", answer.is_success and finds_nose(answer.text), answer.text)
        pages = ("/", "/static/demo/demo.js", "/sample.jpg", "/docs", "/models", "/metrics")
        absent = [page for page in pages if not web.get(page).is_success]
        expect("its pages are there", not absent, str(absent))
        refusal = web.post("/align", params={"box": BOX}, content=HEIC_START).json()["detail"]
        expect(
            "the missing extra 'heic' names its command", names_command(refusal, "heic"), refusal
        )


def check_trainer(user: Installation) -> None:
    user.succeeds("the tutorial's leaves are drawn", "python", ROOT / "docs/make_leaves.py", ".")
    train = ("facepin-trainer", "train", "train", "--out", "leaves.facepin")
    user.lacks("network", *train, "--preset", "network")
    user.lacks("label", "facepin-trainer", "label", "new", "--out", "labels")
    user.succeeds("a small model trains", *train, *SMALL_MODEL)
    evaluate = ("facepin-trainer", "evaluate", "leaves.facepin", "test")
    user.succeeds("it is evaluated, with a report", *evaluate, "--report", "report.html")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oldest", default="3.11", metavar="PYTHON", help="a version or a path")
    parser.add_argument("--newest", default="3.13", metavar="PYTHON")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["uv", "build", "-q", "--wheel", "--out-dir", folder, ROOT], check=True)
        (wheel,) = folder.glob("*.whl")
        ways = [(args.oldest, wheel.as_uri()), (args.newest, f"git+{ROOT.as_uri()}")]
        for number, (python, url) in enumerate(ways):
            print(f"Python {python}, from {url}", flush=True)
            user = Installation(folder / str(number), python, url)
            with user.read_only("facepin"):
                check_plain(user)
            with user.read_only("facepin[trainer]"):
                check_trainer(user)


if __name__ == "__main__":
    main()

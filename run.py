"""Creates a virtual environment if needed, then runs the service, the tests or the linters.

python run.py serve [FLAGS]
python run.py test [PYTEST ARGUMENTS]
python run.py slow [PYTEST ARGUMENTS]    the tests that `test` leaves out
python run.py oldest [PYTEST ARGUMENTS]  `test`, with the oldest dependencies that are allowed
python run.py lint
"""

import hashlib
import os
import re
import signal
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
WINDOWS = os.name == "nt"
LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"])


def install(extras: str, *packages: str, folder: str = ".venv") -> Path:
    """Installs facepin[extras] and `packages` into an environment, and returns its Python.

    A stamp file records the installation, so pip runs again only when pyproject.toml changes.
    """
    environment = ROOT / folder
    python = environment / ("Scripts/python.exe" if WINDOWS else "bin/python")
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = environment / f"installed-{extras}-{digest}"
    if not stamp.exists():
        print(f"Installing facepin[{extras}] into {environment} ...", file=sys.stderr)
        if not python.exists():
            venv.create(environment, with_pip=True)
        if run_module(python, "pip", "install", "--quiet", "-e", f"{ROOT}[{extras}]", *packages):
            sys.exit("The installation failed.")
        stamp.touch()
    return python


def run_module(python: Path, *arguments: str) -> int:
    """Runs `python -m ARGUMENTS` with that environment activated, and returns its exit status."""
    variables = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.call([python, "-m", *arguments], cwd=ROOT, env=variables)


def serve(*flags: str) -> int:
    command = [str(install("heic")), "-m", "facepin", "serve", *flags]
    if not WINDOWS:
        os.execv(command[0], command)  # Replaces this process, so that signals reach the service.
    # On Windows, os.execv starts a new process and splits the arguments at spaces.
    with subprocess.Popen(command) as service:
        # Ctrl-C also reaches the service, which finishes its requests. Wait for it to exit.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return service.returncode


def test(*arguments: str) -> int:
    return run_module(install("dev"), "pytest", *arguments)


def slow(*arguments: str) -> int:
    # MediaPipe needs an old protobuf and its own OpenCV, so it has a separate environment.
    # That lacks most test dependencies, so pytest collects only the files that use the marker.
    label = install("label", "pytest", folder=".venv-label")
    files = [
        str(path)
        for path in (ROOT / "tests").rglob("test_*.py")
        if "mark.mediapipe" in path.read_text("utf-8")
    ]
    statuses = [
        run_module(label, "pytest", "-m", "mediapipe", *files, *arguments),
        run_module(install("dev,network", "torch==2.13.0"), "pytest", "-m", "slow", *arguments),
    ]
    return int(any(statuses))


def oldest_versions() -> list[str]:
    """Returns the requirements of facepin[heic,trainer], each pinned to its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["heic"], *extras["trainer"]]
    return [re.sub(r">=([^,;]+)[^;]*", r"==\1", requirement) for requirement in requirements]


def oldest(*arguments: str) -> int:
    # moviepy is installed only to check that facepin does not conflict with it.
    python = install("dev", *oldest_versions(), "moviepy==2.2.1", folder=".venv-oldest")
    return run_module(python, "pytest", *arguments)


def lint() -> int:
    python = install("dev")
    return max(run_module(python, *linter) for linter in LINTERS)


def main() -> int:
    commands = {command.__name__: command for command in (serve, test, slow, oldest, lint)}
    name, *arguments = sys.argv[1:] or [""]
    if name not in commands:
        sys.exit(__doc__)
    return commands[name](*arguments)


if __name__ == "__main__":
    sys.exit(main())

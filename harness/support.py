"""The paths that tests and benchmarks share, and markers for tests that cannot run everywhere."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
SAMPLE_PHOTO = ROOT / "service/facepin/samples/astronaut.jpg"
SAMPLE_BOX = (178.0, 74.0, 270.0, 172.0)
# The Python that has MediaPipe, for tests marked `slow`. `python run.py slow` installs it.
LABEL_PYTHON = Path(os.environ.get("LABEL_PYTHON", ROOT / ".venv-label/bin/python"))

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the public data sets in ../shared"
)
needs_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX signals, limits, file names or a shell"
)

"""`--expected-skips`, with which .ci/run notices tests that have stopped running."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT

MARKED = "@pytest.mark.skip(reason={!r})\ndef test_it(): pass"


@pytest.mark.parametrize(
    ("source", "workers", "status"),
    [
        (MARKED.format("needs the public data sets in ../shared"), 0, 0),
        (MARKED.format("needs ffmpeg"), 0, 1),
        ("pytest.importorskip('not_installed')", 1, 1),
    ],
)
def test_only_a_listed_reason_may_skip(tmp_path, source, workers, status):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_passing.py").write_text("def test_it(): pass")
    (tmp_path / "test_skipping.py").write_text(f"import pytest\n{source}")
    flags = ["--disable-plugin-autoload", "-p", "xdist.plugin", f"-n{workers}"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        *flags,
        f"--expected-skips={ROOT}/.ci/expected-skips",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed, 1 skipped" in done.stdout
    assert (done.returncode, done.stdout.count("UNEXPECTED SKIP")) == (status, status)

"""facepin works when it is installed outside the checkout, with only its declared dependencies."""

import subprocess
import sys

import pytest

from servers import running_server
from support import ROOT, SAMPLE_PHOTO, needs_posix

pytestmark = [pytest.mark.slow, needs_posix]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs requirements into a new environment, and returns the folder of its programs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def install_into_environment(*requirements):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
        pip("--python", "env", "install", "--no-compile", *requirements)
        return tmp_path / "env/bin"

    return install_into_environment


@pytest.fixture
def wheel(tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    return next(tmp_path.glob("*.whl"))


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def faces_served(programs, **variables):
    with running_server("--processes", 1, env=variables, program=programs / "facepin") as server:
        return server.client.post("/align", content=SAMPLE_PHOTO.read_bytes()).json()["faces"]


def test_a_wheel_serves_a_bare_photo_and_after_compile_needs_no_compiling(install, wheel, tmp_path):
    programs = install(wheel)
    subprocess.run([programs / "facepin", "compile"], check=True)
    # The service's warm-up runs every kind of job, and would cache any kernel that it compiled.
    (face,) = faces_served(programs, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert face["score"] > 0.9
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git clone")
def test_a_git_url_serves_a_bare_photo(install):
    (face,) = faces_served(install(f"git+{ROOT.as_uri()}"))
    assert face["score"] > 0.9

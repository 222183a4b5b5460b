import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from facepin import Aligner
from facepin.cli import main
from facepin.model.file import write_model
from random_models import random_model
from support import SAMPLE_PHOTO

CARD = {
    "licence": "Research only",
    "commercial_use": False,
    "training_data": "Some \x1b[2Jfaces",
    "errors": {"test": {"inter_pupil": 6.5}},
}


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"facepin {version('facepin')}\n"


def test_no_command_lists_them(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "serve, align" in capsys.readouterr().err


def test_info_shows_the_card_and_its_terms(tmp_path, capsys):
    path = tmp_path / "mine.facepin"
    write_model(random_model(card=CARD), path)
    assert main(["info", str(path)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for fact in ("Method: ert", "Points: 68", "Research only", "use: not allowed", "pupil=6.5"):
        assert fact in text
    assert "\x1b" not in text
    main(["info", str(path), "--json"])
    expected = CARD | {"name": "mine", "points": 68, "size_bytes": path.stat().st_size}
    expected["version"] = Aligner(path).version
    assert json.loads(capsys.readouterr().out).items() >= expected.items()


def test_help_imports_nothing_heavy_and_aligning_does_not_import_ray():
    script = """
import contextlib, sys
from facepin.cli import main
for command in ("align", "track", "bulk", "info"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {"numba", "cv2", "ray"} & set(sys.modules)
import facepin.batch.runner
assert not {"ray", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_align_starts_without_scipy():
    command = ["-m", "facepin", "align", SAMPLE_PHOTO, "--box", "178,74,270,172"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command], check=True, capture_output=True, text=True
    )
    assert len(json.loads(done.stdout)["faces"]) == 1
    assert "numba.np.arraymath" in done.stderr  # which is what would import it
    assert "scipy._lib" not in done.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a full device")
def test_a_full_standard_output_is_named_in_one_line():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "facepin", "info", "face68"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.stderr == "facepin: standard output: No space left on device\n"


def test_info_shows_the_detectors_card(capsys):
    assert main(["info", "face-detector", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["commercial_use"] and "FairFace" in facts["attribution"]

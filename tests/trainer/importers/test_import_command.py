import subprocess
import sys

import pytest

from facepin.aligner import Aligner
from facepin_trainer.cli import main


def test_import_needs_neither_library(opencv_model, tmp_path):
    script = (
        "import sys, cv2; sys.modules['dlib'] = None; assert not hasattr(cv2, 'face');"
        "from facepin_trainer.cli import main; sys.exit(main())"
    )
    out = tmp_path / "lbf.facepin"
    command = [sys.executable, "-c", script, "import", opencv_model[0], "--out", out]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "9 points, 3 stages" in printed
    assert "Licence: Unknown" in printed
    faces = opencv_model[1]
    assert Aligner(out).align(faces.images[0], faces.boxes[:1])[0].landmarks.shape == (9, 2)


def test_what_the_user_states_goes_on_the_card(opencv_model, tmp_path):
    out = tmp_path / "lbf.facepin"
    stated = ["--licence", "CC BY 4.0", "--no-commercial-use", "--whole-image"]
    for flags in ([], stated):  # The second import replaces the first.
        assert main(["import", str(opencv_model[0]), "--out", str(out), *flags]) == 0
    aligner = Aligner(out)
    assert (aligner.card.licence, aligner.card.commercial_use) == ("CC BY 4.0", False)
    assert aligner.card.training_data.startswith("Unknown")
    assert len(aligner.align(opencv_model[1].images[0])) == 1


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [
        ("absent.dat", "new.facepin", "absent.dat: No such file"),
        ("damaged.dat", "new.facepin", "ends too early"),
        ("damaged.dat", "kept.facepin", "--overwrite"),
        ("damaged.dat", "damaged.dat", "would replace an input"),
        ("damaged.dat", ".", "is a folder"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(
    tmp_path, monkeypatch, capsys, source, out, cause
):
    monkeypatch.chdir(tmp_path)
    files = {"damaged.dat": b"\x01\x01\x81\x88\x81\x01", "kept.facepin": b"an earlier model"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert main(["import", source, "--out", out]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files

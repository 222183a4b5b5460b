import shutil

import pytest

from facepin.cli import main
from facepin.model.file import write_model
from random_models import random_model
from sample_images import portrait, saved
from support import SAMPLE_PHOTO


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "random.facepin"
    write_model(random_model(), path)
    return path


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A working folder with photos/ and its boxes.csv: one face, two faces, and none."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FACEPIN_DETECTOR", raising=False)
    folder = tmp_path / "photos"
    (folder / "trip").mkdir(parents=True)
    shutil.copy(SAMPLE_PHOTO, folder / "a.jpg")
    (folder / "trip/b.png").write_bytes(saved(portrait(), "PNG", 6))
    (folder / "trip/c.bmp").write_bytes(saved(portrait(), "BMP"))
    (folder / "boxes.csv").write_text(
        "file,x1,y1,x2,y2\n"
        "a.jpg,178,74,270,172\n"
        "trip/b.png,40,44,102,110\n"
        "trip/b.png,-5,10.5,60,80\n"
        "trip/c.bmp,,,,\n"
    )
    return folder


@pytest.fixture
def facepin(model_file, capsys):
    """Runs a command line with the random model, and returns its status, output and messages."""

    def run(command_line):
        command, *rest = command_line.split()
        status = main([command, "--model", str(model_file), *rest])
        return status, *capsys.readouterr()

    return run

"""Follows CONTRIBUTING.md's steps for a new output, as edits to the real source."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from facepin.io.pts import format_pts

# Each edit is a file's name, a line in it, and the lines to put before that one.
EDITS = [
    (
        "targets.py",
        '        Target(outputs["shape"],',
        """        Target(
            Output(name="is_light", kind="logit"),
            label=lambda examples: examples.crops[:, 28:36, 28:36].mean(axis=(1, 2)) > 0,
            loss=lambda said, labels: cross_entropy(said["is_light"], labels["is_light"]),
        ),
""",
    ),
    (
        "result.py",
        "    crop: Annotated[Crop,",
        '    is_light: Annotated[float, Include(), Columns("is_light")]\n',
    ),
]

# Applies the edits as the modules are imported. A copy of the source would have to compile anew.
RUN_EDITED = f"""
import importlib.machinery, pathlib, sys

Loader = importlib.machinery.SourceFileLoader
unedited = Loader.get_code

def get_code(self, name):
    for file, line, addition in {EDITS!r}:
        if name.startswith("facepin") and pathlib.Path(self.path).name == file:
            before, after = self.get_source(name).split(line)
            return compile(before + addition + line + after, self.path, "exec")
    return unedited(self, name)

Loader.get_code = get_code
import facepin.cli, facepin_trainer.cli

split = sys.argv.index("align")
sys.exit(facepin_trainer.cli.main(sys.argv[1:split]) or facepin.cli.main(sys.argv[split:]))
"""


def test_a_label_a_loss_and_a_field_make_a_new_output(tmp_path):
    pytest.importorskip("torch", reason="needs the network extra")
    rng, photos = np.random.default_rng(0), tmp_path / "photos"
    photos.mkdir()
    for index in range(20):
        corners = np.array([(25, 25), (75, 25), (75, 75), (25, 75)]) + rng.normal(0, 3, (4, 2))
        picture = Image.new("L", (100, 100), 128)
        ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), 230 if index % 2 else 20)
        picture.save(photos / f"{index:02}.png")
        (photos / f"{index:02}.pts").write_text(format_pts(corners))
    boxes = tmp_path / "boxes.csv"
    boxes.write_text(
        "file,x1,y1,x2,y2\n" + "".join(f"{at:02}.png,25,25,75,75\n" for at in range(20))
    )

    model, table = tmp_path / "square.facepin", tmp_path / "results.csv"
    train = ["train", photos, "--out", model, "--preset", "network", "--network-samples", 10000]
    train += ["--network-width", 8, "--stages", 1, "--trees", 8, "--views", 2, "--judge-trees", 8]
    align = ["align", photos, "--model", model, "--boxes", boxes, "--out", table]
    arguments = map(str, [*train, *align, "--include", "is_light"])
    subprocess.run([sys.executable, "-c", RUN_EDITED, *arguments], check=True)

    with table.open() as stream:
        found = [float(row["is_light"]) for row in csv.DictReader(stream)]
    assert [probability > 0.5 for probability in found] == [False, True] * 10

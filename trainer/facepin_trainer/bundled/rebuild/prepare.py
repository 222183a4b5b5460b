"""The small steps that turn downloaded sources into the files that training reads."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from facepin.geometry import Array
from facepin.io.paths import find_images

HELD_OUT = np.s_[4::5]
"""The studio sitters, in name order, whom the benchmarks measure and no model learns from."""


def emphasis_table(labels: Path, out: Path) -> None:
    """Lists the FairFace photos of the groups on which the models do worst."""
    with labels.open(encoding="utf-8-sig", newline="") as stream:
        names = [
            row["file"]
            for row in csv.DictReader(stream)
            if row["race"] == "Black" or row["age"] in ("60-69", "more than 70")
        ]
    out.write_text("\n".join(["file", *names, ""]))


def studio_photos(london: Path, out: Path) -> None:
    """Links to the studio photos and their .pts files, without the held-out sitters."""
    photos = _sitters(london)
    del photos[HELD_OUT]
    _link([*photos, *(photo.with_suffix(".pts") for photo in photos)], london, out)


def studio_views(london: Path, london_set: Path, out: Path) -> None:
    """Links to all ten views of each London Set sitter who is not held out."""
    # The same sitter is neutral_front_005_03.jpg in one folder, and 005_VIEW.jpg in the other.
    names = [photo.stem for photo in _sitters(london)[HELD_OUT]]
    held_out = {name.split("_")[2] for name in names if name.startswith("neutral_front_")}
    views = [view for view in find_images([london_set]) if view.stem.split("_")[0] not in held_out]
    _link(views, london_set, out)


def head_landmarks(model: Path, out: Path) -> None:
    """Writes the 68 points of ICT-FaceKit's head, and how each shape offset moves them."""
    indices = json.loads((model / "vertex_indices.json").read_bytes())["idx_to_landmark_verts"]

    def points(mesh: Path) -> Array:
        vertices = [line[2:] for line in mesh.read_text().splitlines() if line.startswith("v ")]
        return np.loadtxt([vertices[index] for index in indices], np.float32)

    meshes = {mesh.stem: points(mesh) for mesh in model.glob("*.obj")}
    neutral = meshes.pop("generic_neutral_mesh")
    identities = sorted(name for name in meshes if name.startswith("identity"))
    expressions = sorted(meshes.keys() - identities)
    np.savez(
        out,
        neutral=neutral,
        identity=np.array([meshes[name] - neutral for name in identities], np.float16),
        expression=np.array([meshes[name] - neutral for name in expressions], np.float16),
        expression_names=expressions,
    )


def _sitters(london: Path) -> list[Path]:
    """One photo of each sitter. The composites are blends of several, so they are left out."""
    return [photo for photo in find_images([london]) if not photo.name.startswith("composite")]


def _link(files: Iterable[Path], folder: Path, out: Path) -> None:
    for file in files:
        link = out / file.relative_to(folder)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(file.resolve())

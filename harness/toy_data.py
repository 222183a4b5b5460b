"""Generates small labelled data sets for tests, and runs the trainer's commands."""

import runpy
from pathlib import Path

import cv2
import numpy as np

from facepin_trainer.cli import main
from facepin_trainer.datasets import Dataset, Sample
from support import ROOT

_LEAVES = runpy.run_path(str(ROOT / "docs/make_leaves.py"))
WIDTH, HEIGHT = _LEAVES["WIDTH"], _LEAVES["HEIGHT"]


def draw_leaves(folder, count, seed=0):
    """Writes leaf0.jpg and so on, and returns their (count, 8, 2) whole-pixel points."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    shapes = []
    for index in range(count):
        picture, points = _LEAVES["draw_leaf"](rng)
        (folder / f"leaf{index}.jpg").write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
        shapes.append(points.round())
    return np.array(shapes)


def dataset_of(shapes, images=None, **fields):
    """A data set in memory, whose images need not exist."""
    images = images or [f"image_{index:04d}.jpg" for index in range(len(shapes))]
    samples = [
        Sample(Path(image), np.asarray(points, np.float32), source=str(image))
        for image, points in zip(images, shapes, strict=True)
    ]
    return Dataset(samples, [str(point) for point in range(len(shapes[0]))], **fields)


def schematic_face():
    """68 points in iBUG's order, about 200 pixels across."""

    def arc(centre, radii, start, stop, count, endpoint=True):
        angles = np.radians(np.linspace(start, stop, count, endpoint=endpoint))
        return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])

    ring = {"start": 180, "stop": 540, "endpoint": False}
    parts = [
        arc((0, -20), (95, 110), 180, 0, 17),
        *(arc((x, -45), (30, 12), 200, 340, 5) for x in (-45, 45)),
        np.linspace((0, -35), (0, 10), 4),
        arc((0, 16), (20, 8), 160, 20, 5),
        *(arc((x, -30), (17, 7), count=6, **ring) for x in (-42, 42)),
        arc((0, 52), (36, 16), count=12, **ring),
        arc((0, 52), (27, 6), count=8, **ring),
    ]
    return np.vstack(parts) + np.array([160, 110])


def varied(shape, count, noise=1.0, seed=0):
    """Returns (count, P, 2) copies of a shape, randomly rotated, scaled, moved and jittered."""
    rng = np.random.default_rng(seed)
    points = shape @ (1, 1j)
    factors = rng.uniform(0.8, 1, (count, 1)) * np.exp(1j * rng.normal(0, 0.1, (count, 1)))
    moved = (points - points.mean()) * factors + points.mean() + rng.normal(0, 3, (count, 1))
    return np.stack([moved.real, moved.imag], -1) + rng.normal(0, noise, (count, *shape.shape))


def trainer(capsys, *arguments):
    """Runs facepin-trainer in this process, and returns its exit status, stdout and stderr."""
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()

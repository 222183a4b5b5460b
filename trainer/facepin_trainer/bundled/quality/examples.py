"""The examples that the quality regressor learns from: the features of spoiled open photos."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from facepin import Aligner, head_pose
from facepin.derived.quality import describe_pixels
from facepin.derived.quality_kernels import FEATURES
from facepin.geometry import Array, Pixels
from facepin.imaging import find_images, read_image
from facepin.imaging.resample import resample
from facepin_trainer.bundled.quality.spoiling import Damage, spoil

EXAMPLE = np.dtype(
    [
        ("features", "f2", FEATURES),
        ("unspoiled", "f2", FEATURES),  # The features of the same view before it was spoiled.
        ("own_blur", "f4"),  # That view's blur in eye distances; NaN if it is not known.
        ("race", "i1"),  # The number of FairFace's group, or -1.
        *((name, "f4") for name in Damage._fields),
    ]
)

_SHARP_BLUR = 0.55  # The blur of a photo that is in focus, in pixels.
_FINEST_BLUR = 0.006  # In eye distances. The features cannot tell less blur than this from none.
_COPIES = 5  # Spoiled copies of each view.
_VIEW_SIDE = 2.3  # In eye distances.
_PORTRAIT_BOX, _CROP_BOX = (0.28, 0.32, 0.72, 0.74), (0.13, 0.2, 0.87, 0.93)
_LEAST_SCORE, _MOST_YAW = 0.8, 50


def make_examples(
    model: Path, studio: Path, portraits: Path, fairface: Path, labels: Path, count: int, out: Path
) -> None:
    """Spoils the sharp `studio` photos and `portraits`, and the first `count` of `fairface`.

    The sharp photos teach what focus is. FairFace's are often blurred already, but they have all
    kinds of light and skin.
    """
    aligner, random = Aligner(model), np.random.default_rng(0)
    with labels.open(encoding="utf-8-sig", newline="") as stream:
        races = {Path(row["file"]).name: row["race"] for row in csv.DictReader(stream)}
    groups = sorted(set(races.values()))
    cropped = sorted(find_images([fairface]), key=lambda path: int(path.stem))
    # For each source: where its faces are, and how many views of each are spoiled.
    sources = [(find_images([studio]), _PORTRAIT_BOX, 4)]
    sources += [(find_images([portraits]), _PORTRAIT_BOX, 2), (cropped, _CROP_BOX, 1)]
    examples = []
    for paths, box, views in sources:
        for path in tqdm(paths[:count], "spoiling", mininterval=10):
            image = read_image(path).pixels
            (face,) = aligner.align(image, np.tile(image.shape[1::-1], 2) * box)
            if (face.score or 0) < _LEAST_SCORE or abs(head_pose(face.landmarks).yaw) > _MOST_YAW:
                continue
            is_sharp = paths is not cropped
            race = groups.index(races[path.name]) if not is_sharp and path.name in races else -1
            for _ in range(views):
                view, points, blur = _view(image, face.landmarks, is_sharp, random)
                unspoiled = describe_pixels(view, points[None])[0][0]
                for features, damage in _spoiled_copies(view, points, random):
                    examples.append((features, unspoiled, blur, race, *damage))
    np.save(out, np.array(examples, EXAMPLE))


def _view(
    image: Pixels, points: Array, is_sharp: bool, random: Generator
) -> tuple[Pixels, Array, float]:
    """A square around the face, perhaps smaller or mirrored; its points; and its blur, if known."""
    left, right = points[36:42].mean(0), points[42:48].mean(0)
    eye_distance = float(np.linalg.norm(right - left))
    scale = 1.0
    if random.random() < (0.8 if is_sharp else 0.2):
        scale = min(35 / eye_distance, 0.7) ** random.random()
    side = min(round(_VIEW_SIDE * scale * max(eye_distance, np.ptp(points[:, 1]) / 2)), 1000)
    # The shift is whole, so that an unscaled photo is copied and keeps its own grain.
    shift = np.rint(side / 2 - scale * points[[28, 29, 30, 33]].mean(0))
    matrix = np.column_stack([np.eye(2) * scale, shift])
    view = resample(image, matrix, side, cv2.BORDER_REPLICATE)
    moved = points.astype(float) * scale + shift
    blur = max(_SHARP_BLUR / (eye_distance * scale), _FINEST_BLUR) if is_sharp else math.nan
    if random.random() < 0.5:
        view, moved = view[:, ::-1], moved * (-1, 1) + (side - 1, 0)
    return view, moved, blur


def _spoiled_copies(
    view: Pixels, points: Array, random: Generator
) -> Iterator[tuple[Array, Damage]]:
    for _ in range(_COPIES):
        spoiled, damage = spoil(view, points, random)
        # The landmarks of a spoiled photo would be a little off.
        jitter = random.normal(0, len(view) * 0.006, 2) + random.normal(0, len(view) / 100, (68, 2))
        yield describe_pixels(spoiled, (points + jitter)[None])[0][0], damage

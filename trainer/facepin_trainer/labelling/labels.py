"""What a labeller returns for a face: the mean of several predictions, and their spread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from facepin.geometry import Array, Pixels
from facepin.io.atomic import replacing
from facepin_trainer.labelling.visibility import covered, is_outside

DETAILS_SUFFIX = ".npz"


@dataclass(frozen=True, eq=False)
class Details:
    """All that is known of a face. `label --details` saves it beside the .pts file."""

    points: Array
    """(70, 3): the 68 points, then the pupils, as x, y and depth in pixels; NaN if unknown."""
    covered: Array
    """(68,): the probability that an object occludes the point; NaN if unknown."""
    meshes: Array
    """(2, 478, 3): the face mesh, and that of the mirror image; empty if there is none."""
    hair: Array = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    """A mask of the photo's hair, from 0 to 255; empty if hair was not segmented."""

    def write(self, path: Path) -> None:
        parts = {name: part.astype(np.float32) for name, part in vars(self).items()}
        parts["hair"] = self.hair
        with replacing(path) as draft:
            np.savez_compressed(draft, **parts)

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as parts:
            return cls(**parts)


@dataclass(frozen=True)
class Label:
    details: Details
    disagreement: float
    """The predictions' mean distance from their mean, divided by the face's size."""
    points: Array
    """(68, 2), and NaN outside the image."""


Labeller = Callable[[Sequence[Pixels]], list[list[Label | None]]]
"""For each RGB image of a batch, its faces, largest first. None is a face that it cannot label."""


def mean_label(image: Pixels, predictions: Array, size: float, meshes: Array) -> Label | None:
    """Averages `predictions`, (views, 70, 3), of a face. Returns None if it is outside the image.

    `size` is the distance between its outer eye corners, in pixels.
    """
    mean = predictions.mean(axis=0)
    points = mean[:68, :2].copy()
    outside = is_outside(image, points)
    if outside.all():
        return None
    spread = np.linalg.norm(predictions[:, :68, :2] - points, axis=2)[:, ~outside].mean()
    points[outside] = np.nan
    return Label(Details(mean, covered(image, mean), meshes), float(spread / size), points)

"""What a labeller knows of a face beyond its 68 points. It is kept beside the .pts file."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from facepin.geometry import Array
from facepin.io.atomic import write_atomically

SUFFIX = ".npz"


@dataclass(frozen=True, eq=False)
class Details:
    points: Array
    """(70, 3): the 68 points, then the pupils, as x, y and depth in pixels; NaN if unknown."""
    covered: Array
    """(68,): the probability that something hides the point; NaN if unknown."""
    meshes: Array
    """(2, 478, 3): the face mesh, and that of the mirror image; empty if there is none."""
    hair: Array = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    """The photo's hair, from 0 to 255 at each pixel; empty if it was not looked for."""

    def write(self, path: Path) -> None:
        stream = io.BytesIO()
        parts = {name: part.astype(np.float32) for name, part in vars(self).items()}
        parts["hair"] = self.hair
        np.savez_compressed(stream, **parts)
        write_atomically(path, stream.getvalue())

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as parts:
            return cls(**parts)

"""Maps the 478 vertices of MediaPipe's face mesh to the 68 points.

An inner point is a weighted mean of a few vertices of its own part of the face, so it follows
pose and expression. The jaw is the mesh's outline. Every point then moves by a small offset that
turns with the head. `bundled/mapping.py` fits the weights and offsets.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facepin.geometry import Array
from facepin.io.atomic import write_atomically
from facepin.schemes import MIRRORED_ORDER
from facepin_trainer.labelling.outline import as_drawn, jaw_line, to_the_ear

FITTED_MAPPING = Path(__file__).with_name("mapping.json")
VERTEX_COUNT = 478
EYE_CORNERS = [33, 263]
JAW_POINTS = 17
PUPILS = [468, 473]
_FOREHEAD, _PHILTRUM = 151, 164
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]  # Indices for a cross product, since np.cross is slow.


@dataclass(frozen=True)
class Mapping:
    weights: Array  # (68, vertices); the jaw's rows are zero.
    offsets: Array  # (68, 2), along the head's own x and y axes, in units of `face_size`.

    def points(self, vertices: Array) -> Array:
        """(68, 3): x and y in the image, and depth, away from the camera, in the same unit."""
        size = face_size(vertices)
        points = self.weights @ vertices
        points[:JAW_POINTS] = jaw_line(vertices, size)
        frame = head_frame(vertices)
        points += size * self.offsets @ frame[:2]
        points[:JAW_POINTS] = to_the_ear(points[:JAW_POINTS], frame[0, 2], size)
        return np.asarray(points)

    def points_of_mirrored(self, vertices: Array) -> Array:
        """Like `points`, for a mesh that was found in the mirror image and so has sides swapped."""
        return mirror_points(self.points(mirror_vertices(vertices)))

    def both_guesses(self, meshes: Array) -> Array:
        """(2, 70, 3): the points and then the pupils, from a mesh and that of the mirror image."""
        plain, mirrored = meshes
        points = [as_drawn(self.points(plain)), as_drawn(self.points_of_mirrored(mirrored))]
        return np.hstack([points, [plain[PUPILS], mirrored[PUPILS[::-1]]]])


def face_size(vertices: Array) -> float:
    """The distance between the outer eye corners in 3-D, which a turn does not shorten."""
    first, second = vertices[EYE_CORNERS]
    return float(np.linalg.norm(second - first))


def head_frame(vertices: Array) -> Array:
    """The head's own x (right), y (down) and z (back) axes, as the rows of a rotation matrix."""
    first, second = vertices[EYE_CORNERS]
    across = (second - first) / face_size(vertices)
    down = vertices[_PHILTRUM] - vertices[_FOREHEAD]
    down = down - across * (down @ across)
    down /= np.linalg.norm(down)
    return np.array([across, down, across[_NEXT] * down[_LAST] - across[_LAST] * down[_NEXT]])


def mirror_vertices(vertices: Array) -> Array:
    return np.asarray(vertices * (-1, 1, 1))


def mirror_points(points: Array) -> Array:
    """Flips 68 points, in two or three dimensions, about x = 0, and swaps left with right."""
    return np.asarray(points[MIRRORED_ORDER] * (-1, 1, 1)[: points.shape[1]])


def read_mapping(path: Path = FITTED_MAPPING) -> Mapping:
    points = json.loads(path.read_bytes())
    weights = np.zeros((len(points), VERTEX_COUNT))
    for row, point in zip(weights, points, strict=True):
        row[point["vertices"]] = point["weights"]
    return Mapping(weights, np.array([point["offset"] for point in points]))


def write_mapping(mapping: Mapping, path: Path) -> None:
    lines = [
        json.dumps(
            {
                "vertices": np.flatnonzero(row).tolist(),
                "weights": row[row != 0].tolist(),
                "offset": offset.round(4).tolist(),
            }
        )
        for row, offset in zip(mapping.weights, mapping.offsets, strict=True)
    ]
    write_atomically(path, ("[\n" + ",\n".join(lines) + "\n]\n").encode())

"""Simple grey renders of ICT-FaceKit's head, whose expression and gaze are known exactly.

Lengths are in centimetres; x runs right, y up and z to the viewer.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from facepin.derived.expression import FULL_TURN
from facepin.geometry import Array, Pixels, box_around
from facepin_trainer.bundled.synthesis.turning import rasterise

SIDE = 224
_SUPERSAMPLING, _PIXELS_PER_CENTIMETRE = 2, 8.5
_IDENTITIES = 25  # The later ones hardly change a face.
# Ranges of vertices, from ICT-FaceKit's README. The tear films and lashes after them are left out.
_SKIN, _TEETH, _DRAWN = np.s_[:11248], np.s_[17039:21451], 24591
_EYEBALLS = np.s_[21451:23021], np.s_[23021:24591]
# ICT-FaceKit's expressions move only the lids, and its eyeballs are larger than real ones. So the
# iris is painted: a disc of life size, which turns about a point as far behind it as in life.
_IRIS_RADIUS, _TURNING_RADIUS = 0.59, 1.1
_LOOKS = {
    "right": ["eyeLookIn_R", "eyeLookOut_L"],
    "left": ["eyeLookOut_R", "eyeLookIn_L"],
    "up": ["eyeLookUp_R", "eyeLookUp_L"],
    "down": ["eyeLookDown_R", "eyeLookDown_L"],
}
RENDER = np.dtype([("pixels", "u1", (SIDE, SIDE)), ("box", "4f"), ("gaze", "3f"), ("up", "3f")])
"""A picture, the box around its landmarks, and unit vectors along the gaze and up the head."""


def gather_meshes(model: Path, out: Path) -> None:
    """Converts ICT-FaceKit's .obj files to the one file that `Renderer` reads."""

    def rows(name: str, kind: str) -> list[str]:
        lines = (model / f"{name}.obj").read_text().splitlines()
        return [line[2:] for line in lines if line.startswith(f"{kind} ")]

    def offsets(names: list[str]) -> Array:
        return np.array([np.loadtxt(rows(name, "v")[:_DRAWN]) - neutral for name in names], "f2")

    indices = json.loads((model / "vertex_indices.json").read_bytes())
    neutral = np.loadtxt(rows("generic_neutral_mesh", "v")[:_DRAWN])
    polygons = [
        [int(corner.split("/")[0]) - 1 for corner in row.split()]
        for row in rows("generic_neutral_mesh", "f")
    ]
    fans = np.array([(p[0], *p[at : at + 2]) for p in polygons for at in range(1, len(p) - 1)])
    np.savez(
        out,
        neutral=neutral,
        triangles=fans[fans.max(axis=1) < _DRAWN],
        landmarks=indices["idx_to_landmark_verts"],
        identity=offsets([f"identity{number:03}" for number in range(_IDENTITIES)]),
        expression=offsets(indices["expressions"]),
        expression_names=indices["expressions"],
    )


@dataclass(frozen=True)
class Look:
    """Grey levels from 0 to 1, and the direction to the lamp."""

    skin: float = 0.7
    brows: float = 0.3
    iris: float = 0.25
    lamp: tuple[float, float, float] = (0.2, 0.3, 1)


class Renderer:
    def __init__(self, meshes: Path) -> None:
        with np.load(meshes) as file:
            self._neutral, self._landmarks = file["neutral"], file["landmarks"]
            self._identity, self._triangles = file["identity"].astype(np.float32), file["triangles"]
            shapes = file["expression"].astype(np.float32)
            self._expressions = dict(zip(file["expression_names"].tolist(), shapes, strict=True))
        points = self._neutral[self._landmarks]
        self._brows = self._near(0.45, points[17:22], points[22:27])
        self._lashes = self._near(0.16, points[36:40], points[42:46])
        self._lips = self._near(0.5, points[[60, 50, 62, 52, 64]], points[[60, 58, 56, 64]])

    def _near(self, width: float, *curves: Array) -> Array:
        """For each vertex of the skin, 1 on those curves, falling to 0 about `width` away."""
        dense = np.concatenate([np.linspace(c[:-1], c[1:], 10).reshape(-1, 3) for c in curves])
        return np.asarray(np.exp(-((KDTree(dense).query(self._neutral[_SKIN])[0] / width) ** 4)))

    def draw(
        self, identity: Array, weights: dict[str, float], rotation: Rotation, look: Look
    ) -> tuple[Pixels, Array, Array, Array]:
        """The fields of a `RENDER`, from weights of identities and of ICT-FaceKit's expressions."""
        shape = self._neutral + np.tensordot(identity.astype(np.float32), self._identity, 1)
        centre = shape[self._landmarks[17:]].mean(axis=0)
        for name, weight in weights.items():
            shape += weight * self._expressions[name]
        shape = (shape - centre) @ rotation.as_matrix().T
        right, left, up, down = (weights.get(names[0], 0) for names in _LOOKS.values())
        turn = Rotation.from_euler("xy", FULL_TURN * np.array([down - up, right - left]), True)
        gaze = (rotation * turn).apply((0, 0, 1))

        a, b, c = shape[self._triangles].swapaxes(0, 1)
        normals, corners = np.cross(b - a, c - a).repeat(3, axis=0), self._triangles.ravel()
        normals = np.column_stack([np.bincount(corners, part, _DRAWN) for part in normals.T])
        lengths = np.linalg.norm(normals, axis=1) * np.linalg.norm(look.lamp)
        light = 0.35 + 0.65 * (normals @ look.lamp / lengths.clip(1e-9)).clip(0)
        grey = np.full(_DRAWN, 0.15)
        grey[_SKIN] = look.skin * (1 - 0.3 * self._lips) * (1 - 0.8 * self._lashes)
        grey[_SKIN] *= 1 - (1 - look.brows) * self._brows
        grey[_TEETH] = 0.8
        is_eye = np.arange(_DRAWN) >= _EYEBALLS[0].start
        grey[is_eye] = 0.4 + 0.55 * look.skin

        scale, side = _PIXELS_PER_CENTIMETRE * _SUPERSAMPLING, SIDE * _SUPERSAMPLING
        placed = (shape * (scale, -scale, -scale) + side / 2).astype(np.float32)
        canvas = np.zeros((2, side, side), np.float32)
        canvas[0] = 0.45
        values = np.column_stack([grey * light, is_eye]).astype(np.float32)
        rasterise(placed, values, self._triangles, canvas)
        rows, columns = np.nonzero(canvas[1] > 0.5)
        for eyeball in _EYEBALLS:
            iris = shape[eyeball].mean(axis=0) + _TURNING_RADIUS * gaze
            x, y = (columns - side / 2) / scale - iris[0], (side / 2 - rows) / scale - iris[1]
            z = (x * gaze[0] + y * gaze[1]) / gaze[2]  # Where each pixel meets the iris's plane.
            radii = np.sqrt(x * x + y * y + z * z) / _IRIS_RADIUS
            shades = look.iris * np.interp(radii, (0.3, 0.4, 1), (0.1, 1, 0.6))
            canvas[0, rows[radii < 1], columns[radii < 1]] = shades[radii < 1]
        pixels = cv2.resize(canvas[0] * 255, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        box = box_around(placed[self._landmarks, :2]) / _SUPERSAMPLING
        return pixels.astype(np.uint8), box, gaze, rotation.apply((0, 1, 0))


def render_gazes(meshes: Path, count: int, seed: int, out: Path) -> None:
    """Writes `RENDER` records of random heads that turn by up to 40 degrees and look about."""
    renderer, random = Renderer(meshes), np.random.default_rng(seed)
    records = np.empty(count, RENDER)
    for index in range(count):
        across, upwards = random.uniform(-1, 1), random.uniform(-0.7, 0.7)
        weights = dict.fromkeys(_LOOKS["right" if across > 0 else "left"], abs(across))
        weights |= dict.fromkeys(_LOOKS["up" if upwards > 0 else "down"], abs(upwards))
        for shape in ("mouthSmile", "eyeSquint"):
            weights |= dict.fromkeys((f"{shape}_L", f"{shape}_R"), max(random.uniform(-1, 0.7), 0))
        angles = random.uniform(-1, 1, 3) * (20, 40, 12)
        lamp = random.uniform(-0.7, 0.7), random.uniform(-0.1, 0.7), 1.0
        look = Look(
            random.uniform(0.3, 0.9), random.uniform(0.2, 0.6), random.uniform(0.05, 0.4), lamp
        )
        rotation = Rotation.from_euler("xyz", angles, degrees=True)
        records[index] = renderer.draw(random.standard_normal(_IDENTITIES), weights, rotation, look)
    np.save(out, records)

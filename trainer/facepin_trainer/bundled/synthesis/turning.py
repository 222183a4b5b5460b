"""Changes a face's pose, by texturing its mesh with the photo and rendering it from a new angle."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from facepin.engine.jit import compiled
from facepin.geometry import Array, Floats, Pixels
from facepin_trainer.augment.augmenter import Rng
from facepin_trainer.labelling.mapping import EYE_CORNERS, face_size, head_frame

_SKIN = 468  # The number of the mesh's vertices, without those of the irises, which come last.
_RIM = [
    *(10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377),
    *(152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109),
]
# The mesh covers only the face, so four rings behind its rim stand for the rest of the head. These
# are each ring's scale and its depth in face sizes, with a row for the top, side and bottom.
_RING_SIZES = np.array([[1.13, 1.3, 1.42, 1.4], [1.04, 1.1, 1.14, 1.1], [1.02, 1.07, 1.7, 1.7]])
_RING_DEPTHS = np.array([[0.1, 0.4, 0.9, 1.7], [0.15, 0.4, 0.7, 1.1], [0.3, 0.55, 0.75, 1.6]])
_RING_PARTS = (-0.9, 0.3, 0.97)  # Where those three lie, as the sine of the angle below level.
# The upper and the lower lids, of one eye and then the other.
_UPPER_LIDS = [246, 161, 160, 159, 158, 157, 173, 466, 388, 387, 386, 385, 384, 398]
_LOWER_LIDS = [7, 163, 144, 145, 153, 154, 155, 249, 390, 373, 374, 380, 381, 382]
_LID_FOLDS = [247, 30, 29, 27, 28, 56, 190, 467, 260, 259, 257, 258, 286, 414]

# Rows across each lip, from where they meet to the outer edge.
_UPPER_LIP = [
    [191, 80, 81, 82, 13, 312, 311, 310, 415],
    [183, 42, 41, 38, 12, 268, 271, 272, 407],
    [184, 74, 73, 72, 11, 302, 303, 304, 408],
    [185, 40, 39, 37, 0, 267, 269, 270, 409],
]
_LOWER_LIP = [
    [95, 88, 178, 87, 14, 317, 402, 318, 324],
    [96, 89, 179, 86, 15, 316, 403, 319, 325],
    [77, 90, 180, 85, 16, 315, 404, 320, 307],
    [146, 91, 181, 84, 17, 314, 405, 321, 375],
]
_CLOSED_MOUTH = 0.03  # Lips count as closed up to this gap, in face sizes.


class Head(NamedTuple):
    """A textured surface in the head's own frame, in face sizes."""

    vertices: Array
    texture: Array
    """For each vertex: x and y in the photo, and a brightness gain."""


def in_head_frame(vertices: Array, of: Array) -> Array:
    """Converts `vertices` to the axes of the mesh `of`, in face sizes from between its eyes."""
    return np.asarray((vertices - of[EYE_CORNERS].mean(axis=0)) @ head_frame(of).T / face_size(of))


def triangulate(meshes: Array) -> Array:
    """Triangulates the mean of `meshes`, (faces, 478, 3), and its rings. It suits any `Head`."""
    mean = np.mean([in_head_frame(mesh, mesh) for mesh in meshes], axis=0)[:_SKIN]
    # From the front, the cheeks hide parts of the rim. Push deep vertices outwards to flatten it.
    flat = (mean[:, :2] - mean[_RIM, :2].mean(axis=0)) * (1 + 0.8 * mean[:, 2:].clip(0))
    skin = Delaunay(flat).simplices
    count = len(_RIM)
    rings = np.vstack([_RIM, _SKIN + np.arange(_RING_SIZES.shape[1] * count).reshape(-1, count)])
    inner, outer, following = rings[:-1], rings[1:], np.roll(np.arange(count), -1)
    first = np.stack([inner, outer, outer[:, following]], axis=-1)
    second = np.stack([inner, outer[:, following], inner[:, following]], axis=-1)
    return np.concatenate([skin, first.reshape(-1, 3), second.reshape(-1, 3)])


def of_the_skin(triangles: Array) -> Array:
    return np.asarray(triangles[triangles.max(axis=1) < _SKIN])


def build_head(mesh: Array, rng: Rng) -> Head:
    own = in_head_frame(mesh, mesh)[:_SKIN]
    rim = own[_RIM]
    middle = rim[:, :2].mean(axis=0)
    spokes = rim[:, :2] - middle
    downwards = spokes[:, 1] / np.linalg.norm(spokes, axis=1)
    parts = np.array([np.interp(downwards, _RING_PARTS, unit) for unit in np.eye(3)])
    sizes, depths = _RING_SIZES.T @ parts, _RING_DEPTHS.T @ parts * rng.uniform(0.85, 1.2)
    rings = np.dstack([middle + sizes[..., None] * spokes, rim[:, 2] + depths])
    # The photo shows the side of the head edge on. A wider strip of texture avoids streaks there.
    unfolded = rings.copy()
    unfolded[..., :2] += rng.uniform(0.1, 0.6) * (depths * (1 - parts[2] / 2))[..., None] * spokes
    to_photo = head_frame(mesh)[:, :2] * face_size(mesh)
    spots = np.vstack([own, *unfolded]) @ to_photo + mesh[EYE_CORNERS, :2].mean(axis=0)
    gains = np.ones(len(spots))
    under_the_jaw = np.interp(downwards, (0.1, 0.6), (0, rng.uniform(0, 0.5)))
    gains[_SKIN:][: 2 * len(_RIM)] -= np.tile(under_the_jaw, 2)
    return Head(np.vstack([own, *rings]), np.column_stack([spots, gains]))


def shut_eyes(vertices: Array) -> None:
    """Draws the upper lids down, in place. The skin above them stretches over the eyes."""
    gaps = vertices[..., _LOWER_LIDS, :] - vertices[..., _UPPER_LIDS, :]
    vertices[..., _UPPER_LIDS, :] += 0.84 * gaps
    vertices[..., _LOWER_LIDS, :] -= 0.06 * gaps
    vertices[..., _LID_FOLDS, :] += 0.15 * gaps


def fill_lips(head: Head, meshes: Array, rng: Rng) -> None:
    """Makes closed lips fuller and paler, in place, since models mistake such lips for teeth."""
    gap = head.vertices[_UPPER_LIP[0][4]] - head.vertices[_LOWER_LIP[0][4]]
    if np.linalg.norm(gap) > _CLOSED_MOUTH:
        return
    growth, pallor, shade = rng.uniform((0, 1, 0.65), (0.45, 2, 1))
    for vertices in (head.vertices, *meshes):
        for lip in (_UPPER_LIP, _LOWER_LIP):
            vertices[lip] += growth * (vertices[lip] - vertices[lip[0]])
    gains, middle = head.texture[:, 2], np.sin(np.linspace(0.15, np.pi - 0.15, 9))
    gains[_LOWER_LIP] *= 1 + (pallor - 1) * np.outer((0, 0.9, 1, 0.1), middle)
    gains[_UPPER_LIP + _LOWER_LIP] *= shade
    gains /= np.sqrt(pallor)


def turned(frame: Array, yaw: float, nod: float) -> Array:
    """A `head_frame`, after a turn about its own vertical and a nod, both in degrees."""
    own = Rotation.from_euler("xy", (nod, yaw), degrees=True).as_matrix().T
    return np.asarray(own @ frame)


def draw_head(
    photo: Pixels, head: Head, placed: Array, triangles: Array, side: int
) -> tuple[Array, Array]:
    """Renders the head with its vertices at `placed`. Returns the grey values and the opacity."""
    maps = np.zeros((3, side, side), np.float32)
    rasterise(placed.astype(np.float32), head.texture.astype(np.float32), triangles, maps)
    grey = cv2.remap(photo, maps[0], maps[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    is_drawn = (maps[2] > 0).astype(np.float32)
    opacity = cv2.GaussianBlur(is_drawn, (3, 3), 0.8) * is_drawn
    return grey * maps[2], opacity


@compiled()
def rasterise(vertices: Floats, values: Floats, triangles: Array, maps: Floats) -> None:
    """Interpolates the vertices' `values` over the nearest triangle at each pixel."""
    side = maps.shape[1]
    nearest = np.full((side, side), np.inf, np.float32)
    for triangle in range(len(triangles)):
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        ax, ay, bx, by = vertices[a, 0], vertices[a, 1], vertices[b, 0], vertices[b, 1]
        cx, cy = vertices[c, 0], vertices[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if abs(area) < 1e-4:
            continue
        left, right = max(math.ceil(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, side)
        for y in range(max(math.ceil(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, side)):
            for x in range(left, right):
                of_b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                of_c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                of_a = 1 - of_b - of_c
                if min(of_a, of_b, of_c) < -1e-4:
                    continue
                depth = of_a * vertices[a, 2] + of_b * vertices[b, 2] + of_c * vertices[c, 2]
                if depth < nearest[y, x]:
                    nearest[y, x] = depth
                    for part in range(len(maps)):
                        maps[part, y, x] = (
                            of_a * values[a, part] + of_b * values[b, part] + of_c * values[c, part]
                        )

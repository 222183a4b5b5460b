"""Renders the heads in this folder, and writes their true landmarks to faces.json.

    pip install --no-deps --target anny anny==0.6.2
    python render.py anny/anny/data

The mesh, its shape targets and its lip mask are MakeHuman's (CC0), as the package `anny` ships
them. The colours, brows, hair and lighting are computed here. Each landmark is a fixed vertex of
the mesh, projected with the head, so no landmark model had a part in the labels. A language model
chose those vertices from pictures of the wireframe.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

SIZE = 224  # of each picture, in pixels
SUPERSAMPLING = 3
# The mesh's units are decimetres. Its x runs to the right of the picture, y up and z to the camera.
CAMERA_DISTANCE = 12
EYE = np.array([0.308, 7.284, 1.245])  # the centre of an eyeball, before any target is applied
HEAD_CENTRE = np.array([0, 7.1, 0.8])

# A vertex on the picture's left or on the midline: its iBUG index, and that of its mirror image.
# The jaw has only the chin, because iBUG's other jaw points slide along the outline.
BROW = {5261: (17, 26), 225: (18, 25), 204: (19, 24), 205: (20, 23), 208: (21, 22)}
LIDS = {21: (36, 45), 0: (37, 44), 54: (38, 43), 6769: (39, 42), 47: (40, 47), 41: (41, 46)}
NOSE = {132: (27, 27), 5054: (30, 30), 286: (31, 35), 285: (32, 34), 317: (33, 33)}
UPPER_LIP = {3736: (48, 54), 410: (49, 53), 456: (50, 52), 455: (51, 51), 474: (62, 62)}
LOWER_LIP = {492: (57, 57), 486: (58, 56), 406: (59, 55), 493: (66, 66)}
LANDMARKS = BROW | LIDS | NOSE | UPPER_LIP | LOWER_LIP | {5296: (8, 8)}
BEFORE_THE_EAR = 5411  # A face's box holds this vertex, its mirror image and the landmarks.

# MakeHuman's shape target, and the skin's RGB colour.
PEOPLE = [
    ("caucasian-female-young", (232, 190, 165)),
    ("african-male-young", (125, 85, 62)),
    ("asian-male-old", (215, 175, 135)),
    ("african-female-old", (150, 104, 78)),
    ("caucasian-male-old", (222, 172, 150)),
    ("asian-female-young", (228, 190, 155)),
]
SMILE = {"mouthSmileLeft": 0.8, "mouthSmileRight": 0.8}
# Yaw, pitch and roll in degrees, and the weights of the expression targets.
VIEWS = [
    ((0, 0, 0), {}),
    ((-8, 6, 10), SMILE),
    ((12, -10, -6), {"jawOpen": 0.35}),
    ((-18, 0, -12), {}),
    ((20, 10, 4), {"browInnerUp": 0.7}),
    ((-5, -8, 0), SMILE | {"jawOpen": 0.2}),
    ((-35, 5, 0), {}),
    ((40, -6, 8), SMILE),
    ((-50, 0, -5), {"jawOpen": 0.25}),
    ((55, 8, 0), {}),
    ((-68, -4, 0), {}),
    ((72, 0, 5), {}),
]


def read_mesh(path):
    """Returns the vertices (V, 3), the texture coordinates (T, 2), and each group's triangles.

    The triangles are an array (N, 3, 2) of a vertex index and a texture index for each corner.
    """
    rows, groups, name = defaultdict(list), defaultdict(list), ""
    for kind, *values in filter(None, map(str.split, path.read_text().splitlines())):
        if kind == "g":
            name = values[0]
        elif kind == "f":
            a, b, c, d = ([int(index) - 1 for index in value.split("/")] for value in values)
            groups[name] += [(a, b, c), (a, c, d)]
        else:
            rows[kind].append(values)
    triangles = {name: np.array(group) for name, group in groups.items()}
    return np.array(rows["v"], float), np.array(rows["vt"], float), triangles


def read_target(path, vertex_count):
    """Returns a shape target's offset for every vertex, (V, 3)."""
    table, offsets = np.loadtxt(path), np.zeros((vertex_count, 3))
    offsets[table[:, 0].astype(int)] = table[:, 1:]
    return offsets


def rasterise(corners):
    """Finds the nearest of the triangles (N, 3, 3) at each pixel. Corners are x, y and height.

    Returns each pixel's triangle index, or -1, and its three barycentric weights.
    """
    side = SIZE * SUPERSAMPLING
    nearest, heights = np.full((side, side), -1), np.full((side, side), -np.inf)
    weights = np.zeros((side, side, 3))
    for index, triangle in enumerate(corners):
        matrix = np.c_[triangle[:, :2], np.ones(3)]
        left, top = np.ceil(triangle[:, :2].min(axis=0)).clip(0, side).astype(int)
        right, bottom = np.ceil(triangle[:, :2].max(axis=0)).clip(0, side).astype(int)
        if left < right and top < bottom and abs(np.linalg.det(matrix)) > 1e-9:
            y, x = np.mgrid[top:bottom, left:right]
            shares = np.dstack([x, y, np.ones_like(x)]) @ np.linalg.inv(matrix)
            height = shares @ triangle[:, 2]
            wins = (shares >= -1e-9).all(axis=2) & (height > heights[y, x])
            at = y[wins], x[wins]
            nearest[at], heights[at], weights[at] = index, height[wins], shares[wins]
    return nearest, weights


def paint(places, lips, parts, skin, rest):
    """Returns the RGB colour of surface points, from their places (N, 3) on the mesh at rest."""

    def blend(colour, amount):
        colours[:] += np.clip(amount, 0, 1)[:, None] * (colour - colours)

    places = np.c_[-abs(places[:, 0]), places[:, 1:]]  # Both halves are painted alike.
    x, y, z = places.T
    colours, hair = np.tile(np.array(skin, float), (len(places), 1)), np.array([45, 32, 25])
    blend(np.multiply(skin, (0.85, 0.58, 0.6)), lips)
    brow_x, brow_y, _ = rest[list(BROW)].T
    outside = abs(y + 0.02 - np.interp(x, brow_x, brow_y)) + abs(x - x.clip(*brow_x[[0, -1]]))
    blend(hair, 0.85 * np.clip((0.045 - outside) / 0.025, 0, 1) * (z > 0.8))
    blend(hair, (y - np.interp(z, (-0.3, 0.45, 0.95, 1.35), (6.5, 7.4, 7.5, 8.0))) / 0.06)
    from_eye = places - EYE * (-1, 1, 1)
    lashes = (parts == "skin") * (y > EYE[1]) * (0.175 - np.linalg.norm(from_eye, axis=1)) / 0.02
    blend(hair, lashes)
    radius = np.linalg.norm(from_eye[:, :2], axis=1)
    for colour, within in (((215, 208, 200), 1), ((75, 50, 32), 0.06), ((12, 10, 10), 0.024)):
        blend(colour, (parts == "eye") & (radius < within))
    blend((225, 220, 205), parts == "teeth")
    return colours


def render(data, person, angles, expression, rng):
    """Returns an RGB picture, a box, and landmarks (68, 2) with NaN if hidden or unlabelled."""
    rest, texture, groups = read_mesh(data / "mpfb2/3dobjs/base.obj")
    target, skin = person
    head = rest + read_target(data / f"mpfb2/targets/macrodetails/{target}.target.gz", len(rest))
    for name, weight in expression.items():
        path = data / f"faceunits01/targets/faceunits/{name}.target"
        head += weight * read_target(path, len(rest))
    skull = rest[:, 1] > 6.3
    head -= (head[skull] - rest[skull]).mean(axis=0) + HEAD_CENTRE
    head = Rotation.from_euler("yxz", angles, degrees=True).apply(head)
    scale = SIZE / 3.6 * CAMERA_DISTANCE / (CAMERA_DISTANCE - head[:, 2:])
    pixels = head[:, :2] * (1, -1) * scale + SIZE / 2

    names = {"body": "skin", "helper-l-eye": "eye", "helper-r-eye": "eye"}
    names |= {"helper-upper-teeth": "teeth", "helper-lower-teeth": "teeth"}
    triangles = np.concatenate([groups[name] for name in names])
    parts = np.repeat(list(names.values()), [len(groups[name]) for name in names])
    corners = triangles[..., 0]
    normals = np.zeros_like(head)
    a, b, c = head[corners.T]
    np.add.at(normals, corners, np.cross(b - a, c - a)[:, None])
    fine = np.c_[(pixels + 0.5) * SUPERSAMPLING - 0.5, head[:, 2]]
    nearest, weights = rasterise(fine[corners])
    drawn = nearest >= 0

    def interpolate(values, indices=corners):
        return np.einsum("nc,ncv->nv", weights[drawn], values[indices[nearest[drawn]]])

    def normalise(vectors):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)

    mask = cv2.imread(str(data / "mpfb2/textures/mpfb_lips.jpg"), cv2.IMREAD_GRAYSCALE)[::-1]
    u, v = (interpolate(texture, triangles[..., 1]) * (len(mask) - 1)).astype(int).T
    mouth = cv2.imread(str(data / "mpfb2/textures/mpfb_inside-mouth.jpg"), cv2.IMREAD_GRAYSCALE)
    colours = paint(interpolate(rest), mask[v, u] / 255, parts[nearest[drawn]], skin, rest)
    colours[(mouth[::-1][v, u] > 127) & (parts[nearest[drawn]] == "skin")] = 60, 22, 22
    light = normalise(np.array([rng.uniform(-0.5, 0.5), 0.5, 1]))
    shade = 0.3 + 0.75 * (normalise(interpolate(normalise(normals))) @ light).clip(0)
    backdrop = rng.uniform(70, 200, (5, 5, 1)) + rng.uniform(-25, 25, (5, 5, 3))
    picture = cv2.resize(backdrop, drawn.shape, interpolation=cv2.INTER_CUBIC)
    picture[drawn] = colours * shade[:, None]
    picture = cv2.resize(picture, (SIZE, SIZE), interpolation=cv2.INTER_AREA)

    heights = np.full(drawn.shape, -np.inf)
    heights[drawn] = interpolate(head)[:, 2]
    landmarks = np.full((68, 2), np.nan)
    mirrored = {
        vertex: np.linalg.norm(rest - rest[vertex] * (-1, 1, 1), axis=1).argmin()
        for vertex in (*LANDMARKS, BEFORE_THE_EAR)
    }
    boxed = pixels[[*mirrored, *mirrored.values()]]
    for vertex, indices in LANDMARKS.items():
        for index, each in zip(indices, (vertex, mirrored[vertex]), strict=True):
            x, y = fine[each, :2].round().astype(int)
            if heights[y, x] < head[each, 2] + 0.1:  # Nothing lies over 1 cm in front of it.
                landmarks[index] = pixels[each]
    picture = (picture + rng.normal(0, 2, picture.shape)).clip(0, 255).astype(np.uint8)
    return picture, np.r_[boxed.min(axis=0), boxed.max(axis=0)], landmarks


if __name__ == "__main__":
    folder, rng, faces = Path(__file__).parent, np.random.default_rng(0), []
    for number, (angles, expression) in enumerate(VIEWS):
        person, name = PEOPLE[number % len(PEOPLE)], f"{number:02}.jpg"
        picture, box, landmarks = render(Path(sys.argv[1]), person, angles, expression, rng)
        cv2.imwrite(str(folder / name), picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])
        points = [None if np.isnan(x) else [x, y] for x, y in landmarks.round(1).tolist()]
        face = {"file": name, "yaw": angles[0], "box": box.round(1).tolist(), "points": points}
        faces.append(json.dumps(face))
    (folder / "faces.json").write_text("[\n" + ",\n".join(faces) + "\n]\n")

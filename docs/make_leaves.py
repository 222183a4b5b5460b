"""Draws the tutorial's data: pictures of leaves, with their landmarks in a TPS file."""

import argparse
from pathlib import Path

import cv2
import numpy as np

WIDTH, HEIGHT = 320, 240
# The stalk's end, the blade's base, three teeth, the tip and two more teeth, with y down.
TYPICAL_LEAF = np.array([-10 + 1j, -6, -4.5 - 4.5j, 0.5 - 6j, 5.5 - 4j, 10.5, 4 + 4j, -3 + 5j]) / 10


def draw_leaf(rng):
    """A BGR picture, and its (8, 2) landmarks in pixels."""
    shape = TYPICAL_LEAF + rng.normal(0, 0.035, 8) + 1j * rng.normal(0, 0.035, 8)
    size_and_turn = rng.uniform(85, 110) * np.exp(1j * rng.normal(0, 0.15))
    centre = complex(WIDTH / 2 + rng.normal(0, 9), HEIGHT / 2 + rng.normal(0, 7))
    points = shape * size_and_turn + centre

    paper = rng.uniform(190, 235) + rng.normal(0, 9, (6, 8, 1)) + rng.normal(0, 5, 3)
    picture = cv2.resize(paper, (WIDTH, HEIGHT)).clip(0, 255).astype(np.uint8)
    corners = points[1:]
    outline = np.column_stack([corners, notches_of(corners)]).ravel()
    green = rng.uniform((30, 100, 40), (70, 160, 110))
    cv2.fillPoly(picture, [fixed_point(outline)], green.tolist(), cv2.LINE_AA, 4)
    veins = [points[[0, 1, 5]], *(points[[1, tooth]] for tooth in (2, 3, 4, 6, 7))]
    lines = [fixed_point(vein) for vein in veins]
    cv2.polylines(picture, lines, False, (green * 0.55).tolist(), 2, cv2.LINE_AA, 4)
    grainy = (picture + rng.normal(0, 4, (HEIGHT, WIDTH, 1))).clip(0, 255).astype(np.uint8)
    return grainy, np.column_stack([points.real, points.imag])


def notches_of(corners):
    return 0.8 * (corners + np.roll(corners, -1)) / 2 + 0.2 * corners.mean()


def fixed_point(points):
    return np.rint(16 * np.column_stack([points.real, points.imag])).astype(np.int32)


def write_leaves(folder, count, rng, *, labelled, notches=False):
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for number in range(1, count + 1):
        picture, points = draw_leaf(rng)
        if notches:
            points = notches_of(points[1:] @ (1, 1j))
            points = np.column_stack([points.real, points.imag])
        name = f"{folder.name}{number:03d}.jpg"
        (folder / name).write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
        lines += [f"LM={len(points)}", *(f"{x:.2f} {HEIGHT - y:.2f}" for x, y in points)]
        lines += [f"IMAGE={name}", f"ID={number}", "SCALE=0.025"]
    if labelled:
        (folder / "landmarks.tps").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rng = np.random.default_rng(0)
    write_leaves(folder / "train", 50, rng, labelled=True)
    write_leaves(folder / "test", 20, rng, labelled=True)
    write_leaves(folder / "new", 100, rng, labelled=False)
    write_leaves(folder / "notches", 16, rng, labelled=True, notches=True)
    print(f"Drew the leaves of the tutorial in {folder}")

"""Draws glasses on each face in a video. The face hides the parts that pass behind it."""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np

from facepin import (
    Aligner,
    Detector,
    FacepinError,
    Tracker,
    face_mesh,
    face_transform,
    mesh_topology,
)
from facepin.imaging.video import Video, recording

COLOUR = 20, 60, 230
TRIANGLES, _, CANONICAL_FACE = mesh_topology()


def glasses():
    """Short line segments, (N, 2, 3), in the canonical face's centimetres."""
    angles = np.linspace(0, 2 * np.pi, 25)
    x, y = 3.4 + 2.5 * np.cos(angles), 2.5 + 1.9 * np.sin(angles)
    rim = np.column_stack([x, y, 5.6 - 0.2 * x])
    bridge = np.array([(0.95, 3, 5.4), (0, 3.3, 5.7)])
    arm = np.vstack([(5.85, 3, 4.4), np.linspace((7, 3, 3.8), (7.8, 2.6, -3), 24)])
    half = np.concatenate([np.stack([line[:-1], line[1:]], 1) for line in (rim, bridge, arm)])
    return np.concatenate([half, half * (-1, 1, 1)])


def project(points, transform, image):
    """The pixels of points of the canonical face, and their distances from the camera."""
    height, width = image.shape[:2]
    seen = points @ transform[:3, :3].T + transform[:3, 3]
    focal_length, distances = height / 2 / np.tan(np.radians(63 / 2)), -seen[..., 2]
    pixels = seen[..., :2] * (1, -1) * focal_length / distances[..., None]
    return pixels + np.array([width - 1, height - 1]) / 2, distances


def depth_of_face(face, transform, image):
    """The distance to the face at each pixel, or infinity. Nearer triangles are painted last."""
    depth = np.full(image.shape[:2], np.inf, np.float32)
    distances = project(CANONICAL_FACE, transform, image)[1][TRIANGLES].mean(axis=1)
    corners = face_mesh(face)[TRIANGLES, :2].round().astype(np.int32)
    for triangle in np.argsort(-distances):
        cv2.fillConvexPoly(depth, corners[triangle], float(distances[triangle]))
    return depth


def draw_glasses(image, face):
    """Draws in place, and returns whether each segment of `glasses` can be seen."""
    transform = face_transform(face, image)
    pixels, distances = project(glasses(), transform, image)
    x, y = pixels.mean(axis=1).round().astype(int).clip(0, np.subtract(image.shape[1::-1], 1)).T
    # The margin of a centimetre keeps the parts that rest on the skin.
    is_seen = distances.mean(axis=1) < depth_of_face(face, transform, image)[y, x] + 1
    thickness = max(1, round(0.25 * image.shape[0] / distances.mean()))
    segments = (16 * pixels[is_seen]).round().astype(np.int32)
    cv2.polylines(image, list(segments), False, COLOUR, thickness, cv2.LINE_AA, shift=4)
    return is_seen


def try_on(source, out):
    tracker, video = Tracker(Aligner(), Detector(), include=["mesh", "transform"]), Video(source)
    with recording(out, video) as write:
        for time, frame in video:
            for face in tracker.update(frame):
                draw_glasses(frame, face)
            write(time, frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("out", type=Path, help="a new .mp4 file")
    arguments = parser.parse_args()
    if arguments.out.exists():
        sys.exit(f"{arguments.out} exists already")
    try:
        try_on(arguments.video, arguments.out)
    except (FacepinError, OSError) as error:
        sys.exit(str(error))

"""Error beside MediaPipe's Face Landmarker, with points mapped in a way that favours neither."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from scipy.optimize import nnls

import contenders
from context import RunOptions
from facepin import read_image
from facepin.geometry import Array, Pixels
from facepin.model.bundled import DEFAULT_MODEL
from inputs import FAILURE, box_errors, by_yaw, read_aflw, starts, yaws_of
from peers.faces import Faces, read_faces
from race import RaceEntry, race
from report import mean, paragraph, percent, table

NEIGHBOURS = 12
CROP_SIDE, CROP_SPAN = 384, 2.0  # In pixels, and in sides of the face's box.


def fair_errors(run: RunOptions) -> Iterator[str]:
    if not run.mediapipe:
        yield paragraph("Face Landmarker was not measured: it needs --mediapipe.")
        return
    (aflw, details), ibug = read_aflw(run), read_faces(run.ibug, "boxes.csv", choose=run.some)
    yaws = {f"AFLW, {name}": group for name, group in by_yaw(yaws_of(details)).items()}
    rows = []
    for faces, groups in ((aflw, yaws), (ibug, {"300-W": np.ones(len(ibug.paths), bool)})):
        found = _points(run, faces)
        is_shared = np.all([~np.isnan(points[:, 0, 0]) for points in found.values()], axis=0)
        errors = {name: box_errors(_mapped(points, faces), faces) for name, points in found.items()}
        for title, group in groups.items():
            row = {
                "Faces": title,
                "Of": str(group.sum()),
                "Found by both": str((group & is_shared).sum()),
            }
            for name, error in errors.items():
                row[name] = mean(error[group & is_shared])
                row[f"{name} fails, %"] = percent(~(error[group] <= FAILURE))
            rows.append(row)
    method = f"""
        Every system puts its points in slightly different places. To leave that out, each labelled
        point is predicted as a weighted mean of a system's {NEIGHBOURS} nearest points, with
        weights fitted on the other half of the faces. Errors are in % of the box's side, on faces
        that both found. A failure is an error over {FAILURE}, or no face. facepin gets the box, and
        Face Landmarker a crop of {CROP_SPAN:g} times its size, in which it must find the face."""
    yield table("Beside Face Landmarker", rows, method)


def _points(run: RunOptions, faces: Faces) -> dict[str, Array]:
    """Each system's points in the photos' pixels, with NaN where it found no face."""
    steps = CROP_SPAN * np.sqrt((faces.boxes[:, 2:] - faces.boxes[:, :2]).prod(axis=1)) / CROP_SIDE
    corners = (faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2 - steps[:, None] * CROP_SIDE / 2

    def crop(image: Pixels, step: float, corner: Array) -> Pixels:
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, np.c_[step * np.eye(2), corner], (CROP_SIDE,) * 2, flags=flags)

    colours = (read_image(path, colour=True).pixels for path in faces.paths)
    crops = [(each,) for each in map(crop, colours, steps, corners)]
    peer = partial(contenders.face_landmarker, run.face_landmarker, video=False, extras=False)
    ours, theirs = race(
        {
            "ours": RaceEntry(
                partial(contenders.aligner, DEFAULT_MODEL), starts(faces.images, boxes=faces.boxes)
            ),
            "theirs": RaceEntry(peer, crops, run.mediapipe),
        }
    ).values()
    meshes = theirs.answers["mesh"][..., :2] * steps[:, None, None] + corners[:, None]
    return {"facepin": ours.landmarks, "Face Landmarker": meshes}


def _mapped(points: Array, faces: Faces) -> Array:
    """The labelled points as predicted from a system's own, by two-fold cross-validation."""
    sides = np.sqrt((faces.boxes[:, 2:] - faces.boxes[:, :2]).prod(axis=1))
    mapped, halves = np.full(faces.shapes.shape, np.nan), np.arange(len(points)) % 2
    for half, point in np.ndindex(2, faces.shapes.shape[1]):
        offsets = ((points - faces.shapes[:, point, None]) / sides[:, None, None])[halves != half]
        offsets = offsets[~np.isnan(offsets[:, 0, 0])]
        if not len(offsets):
            continue
        nearest = np.median(np.linalg.norm(offsets, axis=2), axis=0).argsort()[:NEIGHBOURS]
        # A last, heavy row makes the weights sum to 1. Clipping keeps gross failures from counting.
        rows = offsets[:, nearest].clip(-0.3, 0.3).transpose(0, 2, 1).reshape(-1, NEIGHBOURS)
        weights, _ = nnls(
            np.vstack([rows, np.full(NEIGHBOURS, 1e3)]), np.append(0 * rows[:, 0], 1e3)
        )
        mapped[halves == half, point] = weights / weights.sum() @ points[halves == half][:, nearest]
    return mapped

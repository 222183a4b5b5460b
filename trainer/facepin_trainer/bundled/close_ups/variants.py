"""Alters the real faces, to supply what photos lack: blinks, pale lips, covers, bad light."""

from pathlib import Path

import cv2
import numpy as np
from numpy.lib.format import open_memmap
from tqdm import tqdm

from facepin.geometry import Array, Pixels, as_complex
from facepin.imaging import find_images
from facepin.schemes import IRIS_VERTICES
from facepin_trainer.augment.augmenter import Rng
from facepin_trainer.bundled.close_ups.photos import PHOTO, SIDE, read_photos
from facepin_trainer.bundled.synthesis import turning
from facepin_trainer.bundled.synthesis.occluders import Occluders
from facepin_trainer.labelling.mapping import EYE_CORNERS, face_size, head_frame, read_mapping

VARIANT = np.dtype([*PHOTO.descr, ("photo", "i4"), ("hidden", "f4", 68), ("blink", "f4")])
"""A `PHOTO`, with its original's index, what our covers hide, and how far we shut its eyes."""

# The shares of the variants that get each effect.
_BLINKING, _FULL_LIPS, _COVERED, _SHADED, _DIM, _SMALL = 0.25, 0.4, 0.42, 0.3, 0.3, 0.35
_MORE_OF_SHARP = 3  # Sharp photos are few, so each gets this many times as many variants.
_LEAST_SCORE = 0.5


def make_variants(photos: Path, scenes: Path, hands: Path, each: int, out: Path) -> None:
    """Writes `each` variants of every photo in which the cascade found a face."""
    originals = read_photos(photos)
    counts = each * np.where(originals["is_sharp"], _MORE_OF_SHARP, 1)
    sources = np.repeat(np.arange(len(originals)), counts * (originals["score"] > _LEAST_SCORE))
    records = open_memmap(out, "r+" if out.exists() else "w+", VARIANT, sources.shape)
    # A few hundred scenes and hands give enough variety, and load quickly.
    scenery, cutouts = find_images([scenes])[::6], find_images([hands])[::3]
    occluders = Occluders(SIDE, scenery, cutouts, [], aims=slice(36, 68))
    meshes = originals["mesh"][:2000]
    meshes = meshes[~np.isnan(meshes[:, 0, 0])]
    triangles = turning.of_the_skin(turning.triangulate(meshes)) if len(meshes) else None
    weights = read_mapping().weights
    for index in tqdm(np.flatnonzero(~records["done"]), "variants", mininterval=10):
        record, rng = np.zeros((), VARIANT), np.random.default_rng([1, index])
        record[list(PHOTO.names or ())], record["photo"] = originals[sources[index]], sources[index]
        picture = record["pixels"].astype(np.float32)
        if triangles is not None and not np.isnan(record["mesh"][0, 0]):
            picture = _reshape(record, picture, triangles, weights, rng)
        if rng.random() < _COVERED:
            record["hidden"] = occluders.cover(rng, picture, as_complex(record["landmarks"]))
        record["pixels"] = _photograph(record, picture, rng)
        records[index] = record
    records.flush()


def _reshape(record: Array, picture: Array, triangles: Array, weights: Array, rng: Rng) -> Array:
    """Shuts the eyes or fills the lips, by moving the mesh and drawing the photo on it again."""
    blinks, has_full_lips = rng.random(2) < (_BLINKING, _FULL_LIPS)
    if not (blinks or has_full_lips):
        return picture
    mesh = record["mesh"].astype(float)
    head, changed = turning.build_head(mesh, rng), turning.in_head_frame(mesh, mesh)
    if blinks:
        record["blink"] = min(rng.uniform(0.2, 2.2), 1)
        for vertices in (head.vertices, changed):
            shut = vertices.copy()
            turning.shut_eyes(shut)
            vertices += record["blink"] * (shut - vertices)
    if has_full_lips:
        turning.fill_lips(head, changed[None], rng)
    frame, origin = head_frame(mesh) * face_size(mesh), mesh[EYE_CORNERS].mean(axis=0)
    placed, record["mesh"] = head.vertices @ frame + origin, changed @ frame + origin
    record["mesh_points"] += weights @ (record["mesh"] - mesh)[:, :2]
    if record["blink"] == 1:
        # The iris is hidden, so the network learns to put it between the shut lids.
        between = record["mesh_points"][36:48].reshape(2, 6, 2).mean(axis=1)
        irises = record["mesh"][IRIS_VERTICES, :2]
        record["mesh"][IRIS_VERTICES, :2] += (between - irises[:, 0])[:, None]
    grey, opacity = turning.draw_head(record["pixels"], head, placed, triangles, SIDE)
    picture *= head.texture[EYE_CORNERS[0], 2]
    return np.asarray(picture + (grey - picture) * opacity)


def _photograph(record: Array, picture: Array, rng: Rng) -> Pixels:
    """Shades, dims and shrinks the picture, and moves the record's points with it."""
    if rng.random() < _SHADED:  # The shadow of a hat's brim, or of the head itself.
        x, y = record["landmarks"][rng.choice((29, 30, 33))]
        angle = rng.normal(0, 0.3) if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
        rows, columns = np.ogrid[:SIDE, :SIDE]
        depth = np.float32((y - rows) * np.cos(angle) + (x - columns) * np.sin(angle))
        picture *= 1 - np.float32(rng.uniform(0.3, 0.8)) * (depth / rng.uniform(6, 50)).clip(0, 1)
    if rng.random() < _SMALL:
        side = int(SIDE * rng.uniform(0.25, 0.8))
        picture = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
        for name in ("landmarks", "mesh_points", "mesh"):
            record[name] = (record[name] + 0.5) * side / SIDE - 0.5
    if rng.random() < _DIM:
        picture = picture * np.float32(rng.uniform(0.15, 0.7))
        picture += rng.standard_normal(picture.shape, np.float32) * np.float32(rng.uniform(1, 6))
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 100))]
    encoded = cv2.imencode(".jpg", picture.clip(0, 255).astype(np.uint8), quality)[1]
    decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.uint8)
    return np.pad(decoded, (0, SIDE - len(decoded)), "edge")

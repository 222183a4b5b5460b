"""The corpus format: square grey images of one face each, and their labels, in one .npy file.

`facepin-trainer synthesise` writes a corpus, and training memory-maps it.
"""

import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from facepin.geometry import Array, as_complex, box_around
from facepin_trainer.augment.crop_cache import CROP, CropCache, box_squares
from facepin_trainer.augment.data import EMPHASIS
from facepin_trainer.datasets import DatasetError

FILE_NAME = "faces.npy"
SIDE = 176
MIDDLE = (SIDE - 1) / 2
FACE_SIDE = 108
"""Faces are scaled so that the box around their points has the area of a square of this side."""
_REAL_EMPHASIS = 2.0  # The sampling weight of an unaltered photo, where a synthetic one has 1.

RECORD = np.dtype(
    [
        ("done", "?"),  # false until the record is written, so that a run can resume
        ("photo", "i8"),  # the `photo_key` of the photo that this image was made from
        ("is_real", "?"),  # true if no yaw or occlusion was added
        ("yaw", "f4"),  # degrees from frontal, without a sign
        ("points", "f4", (70, 3)),  # the 68 points and two pupils: x, y and depth in pixels
        ("covered", "f4", 68),  # the probability that an object hides the point; NaN if unknown
        ("turned_away", "f4", 68),  # the probability that the head itself hides the point
        ("pixels", "u1", (SIDE, SIDE)),
    ]
)


def is_corpus(path: Path) -> bool:
    return (path / FILE_NAME).is_file()


def read_corpus(folder: Path) -> Array:
    """Memory-maps the corpus's `RECORD`s. Raises DatasetError if it is unfinished or outdated."""
    records: Array = np.load(folder / FILE_NAME, mmap_mode="r")
    if records.dtype != RECORD:
        raise DatasetError(f"{folder} was not made by this release's `facepin-trainer synthesise`")
    if not records["done"].all():
        raise DatasetError(f"{folder} is unfinished: run `facepin-trainer synthesise` again")
    return records


def corpus_cache(records: Array, emphasised: Collection[str] = ()) -> CropCache:
    """Wraps records as a cache, without copying their pixels.

    `emphasised` holds the file names of photos to sample more often.
    """
    records = np.asarray(records)
    crops = np.zeros((len(records), 1), CROP)
    boxes = box_around(records["points"][:, :68, :2])
    centres, sides = (column[:, None] for column in box_squares(boxes))
    crops["width"] = crops["height"] = SIDE
    crops["x"], crops["y"], crops["side"] = centres.real, centres.imag, sides
    crops["first"][:, 0] = np.arange(len(records)) * RECORD.itemsize + RECORD.itemsize - SIDE**2
    points = (as_complex(records["points"][..., :2]) - centres) / sides
    covered, turned_away = records["covered"], records["turned_away"]
    chosen = np.isin(records["photo"], [photo_key(name) for name in emphasised])
    return CropCache(
        records.view(np.uint8),
        crops,
        np.ascontiguousarray(points[:, :68]),
        emphasis=np.where(chosen, EMPHASIS, 1.0) * np.where(records["is_real"], _REAL_EMPHASIS, 1),
        hidden=np.where(
            turned_away > 0.5, np.fmax(covered, turned_away), np.maximum(covered, turned_away)
        ),
        pupils=points[:, 68:],
        is_synthetic=np.ones(len(records), bool),
    )


def photo_key(file_name: str) -> int:
    """A number that identifies a photo by its file name, in any letter case."""
    return zlib.crc32(file_name.casefold().encode())

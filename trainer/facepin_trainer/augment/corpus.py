"""A corpus: square grey pictures of one face each, with their labels, in one mappable file."""

import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from facepin.geometry import Array, as_complex
from facepin_trainer.augment.crop_cache import CROP, CropCache
from facepin_trainer.augment.emphasis import EMPHASIS
from facepin_trainer.datasets import DatasetError

FILE_NAME = "faces.npy"
SIDE = 176
MIDDLE = (SIDE - 1) / 2
FACE_SIDE = 108
"""The side of the square that has the area of the box around a face's points."""
_REAL_EMPHASIS = 2.0

RECORD = np.dtype(
    [
        ("done", "?"),
        ("photo", "i8"),  # the same for all pictures that come from one photo
        ("is_real", "?"),  # neither turned nor covered
        ("yaw", "f4"),  # degrees from frontal, to either side
        ("points", "f4", (70, 3)),  # as in `Details`
        ("covered", "f4", 68),
        ("turned_away", "f4", 68),
        ("pixels", "u1", (SIDE, SIDE)),
    ]
)


def is_corpus(path: Path) -> bool:
    return (path / FILE_NAME).is_file()


def read_corpus(folder: Path) -> Array:
    """Its records, mapped rather than read."""
    records: Array = np.load(folder / FILE_NAME, mmap_mode="r")
    if records.dtype != RECORD:
        raise DatasetError(f"{folder} was not made by this release's `facepin-trainer synthesise`")
    if not records["done"].all():
        raise DatasetError(f"{folder} is unfinished: run `facepin-trainer synthesise` again")
    return records


def corpus_cache(records: Array, emphasised: Collection[str] = ()) -> CropCache:
    """The records as training takes them. `emphasised` are the file names of photos."""
    records = np.asarray(records)
    crops = np.zeros((len(records), 1), CROP)
    corners = records["points"][:, :68, :2]
    low, high = corners.min(axis=1), corners.max(axis=1)
    centres, sides = (
        as_complex(low + high)[:, None] / 2,
        np.sqrt((high - low).prod(axis=1))[:, None],
    )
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
    return zlib.crc32(file_name.casefold().encode())

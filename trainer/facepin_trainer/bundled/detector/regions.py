"""The detector's training images, and the regions in them: faces, negatives and ignored ones."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facepin.detection.search import halvings
from facepin.detection.two_stage import squares
from facepin.geometry import Array, Pixels, as_complex, overlaps
from facepin.io.atomic import replacing
from facepin.schemes import IBUG68
from facepin_trainer.augment.crop_cache import CROP, GreyCrop
from facepin_trainer.augment.render import crop_pixels

REGION = np.dtype(
    [
        ("picture", "i4"),  # an index into `Pictures`
        ("matte", "i4"),  # the index of a picture that holds this one's opacity, or -1
        ("frame", "c8", 2),  # the centre, and an axis whose length and angle are height and roll
        ("width", "f4"),  # in face heights; NaN if unknown
        ("points", "c8", 5),  # from the frame's centre, in units of its axis; NaN if unknown
        ("score", "f4"),  # the detector's score or, for a known face, its sampling weight
    ]
)

_FOREHEAD = 0.3  # The forehead's height, as a share of the distance from the brows to the chin.
_MIN_OVERLAP = 0.2  # Boxes with less intersection over union do not show the same face.
_LEVELS, _SHORTEST_SIDE = 7, 16


class Pictures(NamedTuple):
    """Grey image pyramids, stored in the same way as the crops for landmark training."""

    pixels: Pixels
    """The pixels of all levels, concatenated and memory-mapped."""
    levels: Array
    """`CROP` records, (pictures, levels). Each level halves the last, and unused ones are zero."""

    def picture(self, index: int) -> Pixels:
        return np.asarray(crop_pixels(self.pixels, self.levels[index, 0]))


def stored_pictures(pictures: Iterable[Pixels], folder: Path) -> Pictures:
    """Writes `pictures` to `folder`, unless an earlier call has, and opens what is there."""
    pixels_path, levels_path = folder / "pictures.bin", folder / "levels.npy"
    if not levels_path.exists():
        table = []
        with pixels_path.open("wb") as store:
            for picture in pictures:
                table.append(np.zeros(_LEVELS, CROP))
                for level, pixels in enumerate(halvings(picture, _SHORTEST_SIDE)[:_LEVELS]):
                    table[-1][level] = GreyCrop(pixels).append_to(store)
        with replacing(levels_path) as draft:
            np.save(draft, table)
    return Pictures(np.asarray(np.memmap(pixels_path, np.uint8, "r")), np.load(levels_path))


def regions(pictures: Array | int, frames: Array, scores: Array | float = 1) -> Array:
    """Makes `REGION` records whose widths and points are unknown."""
    made = np.empty(len(frames), REGION)
    made["picture"], made["frame"], made["score"] = pictures, frames, scores
    made["matte"], made["width"], made["points"] = -1, np.nan, complex(np.nan, np.nan)
    return made


def labelled_faces(pictures: Array, landmarks: Array) -> Array:
    """Makes `REGION` records from iBUG's 68 points, (N, 68, 2), in pixels from the corner."""
    points, five = as_complex(landmarks), as_complex(IBUG68.five_points(landmarks))
    down = points[:, [8, 48, 54]].mean(axis=1) - points[:, IBUG68.eyes].mean(axis=1)
    right = down / abs(down) / 1j
    upright = points / right[:, None]
    x1, x2 = upright.real.min(axis=1), upright.real.max(axis=1)
    brows, chin = upright.imag.min(axis=1), upright.imag.max(axis=1)
    height = (chin - brows) * (1 + _FOREHEAD)
    centres, axes = ((x1 + x2) / 2 + 1j * (chin - height / 2)) * right, height * right
    faces = regions(pictures, np.column_stack([centres, axes]))
    faces["width"] = (x2 - x1) / height
    faces["points"] = (five - centres[:, None]) / axes[:, None]
    return faces


def shows_any(frames: Array, faces: Array, overlap: float = _MIN_OVERLAP) -> Array:
    """For each frame, whether it overlaps one of the frames `faces`, whatever their rolls."""
    return np.asarray((overlaps(squares(frames), squares(faces)) >= overlap).any(axis=1))


def noses(faces: Array) -> Array:
    """How far right of its frame's centre each nose is: about 0.35 in profile, and 0 if unknown."""
    return np.asarray(np.nan_to_num(faces["points"][:, 2].real))


def joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, REGION), *parts])

"""All the grey pictures that the detector learns from, each with its halvings, in one file."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facepin.detection.search import halvings
from facepin.geometry import Array, Pixels
from facepin.io.atomic import replacing

_LEVELS = 7
_SHORTEST_SIDE = 16


class Pictures(NamedTuple):
    pixels: Pixels
    """Flat, and mapped rather than read."""
    levels: Array
    """(pictures, levels, 3): the index of the first pixel, the width and the height, or zeros."""

    def picture(self, index: int) -> Pixels:
        first, width, height = self.levels[index, 0]
        return self.pixels[first : first + width * height].reshape(height, width)


def stored_pictures(pictures: Iterable[Pixels], folder: Path) -> Pictures:
    """Those that an earlier call left in `folder`, or else these, which are then left there."""
    pixels_path, levels_path = folder / "pictures.bin", folder / "pictures.npy"
    if not levels_path.exists():
        table = []
        with pixels_path.open("wb") as stream:
            for picture in pictures:
                rows = np.zeros((_LEVELS, 3), np.int64)
                for row, level in zip(rows, halvings(picture, _SHORTEST_SIDE), strict=False):
                    row[:] = stream.tell(), *level.shape[::-1]
                    stream.write(level.tobytes())
                table.append(rows)
        with replacing(levels_path) as draft:
            np.save(draft, table)
    return Pictures(np.asarray(np.memmap(pixels_path, np.uint8, "r")), np.load(levels_path))

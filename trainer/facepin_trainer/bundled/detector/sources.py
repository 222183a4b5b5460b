"""Reads what a detector learns from: close crops of faces, studio portraits, and scenes."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from facepin.detection.search import rescale
from facepin.errors import OptionError
from facepin.geometry import Pixels
from facepin.imaging import read_image
from facepin.io.paths import find_images

_CROP_SIDE, _STUDIO_SIDE, _SCENE_SIDE = 112, 338, 1024  # The longest side that each kind keeps.
_WALL_CHROMA, _WALL_BRIGHTNESS = 14, 0.8  # A studio's wall is this grey, and this even.


class Sources:
    """All training pictures, numbered in one sequence: crops, studio photos, scenes and mattes.

    `crops`, `studio` and `scenes` are their indices, and `mattes` has one for each studio photo.
    """

    def __init__(
        self, crops: Sequence[Path], studio: Sequence[Path], scenes: Sequence[Path]
    ) -> None:
        files = [list(find_images(paths)) for paths in (crops, studio, scenes)]
        for paths, found in (crops, files[0]), (scenes, files[2]):
            if not found:
                raise OptionError(f"no images in {', '.join(map(str, paths))}")
        counts = [len(found) for found in files]
        self._files = [path for found in files for path in found]
        self._sides = np.repeat((_CROP_SIDE, _STUDIO_SIDE, _SCENE_SIDE), counts).tolist()
        indices = np.arange(len(self._files) + counts[1])
        self.crops, self.studio, self.scenes, self.mattes = np.split(indices, np.cumsum(counts))

    def digest(self) -> str:
        files = [(path.name, path.stat().st_size) for path in self._files]
        return hashlib.sha256(str([files, self._sides]).encode()).hexdigest()

    def pictures(self) -> Iterator[Pixels]:
        yield from map(self.read, range(len(self._files)))
        for index in self.studio:
            yield sitter_matte(self.read(index, colour=True))

    def read(self, index: int, colour: bool = False) -> Pixels:
        pixels = read_image(self._files[index], colour=colour).pixels
        return rescale(pixels, min(self._sides[index] / max(pixels.shape[:2]), 1))


def sitter_matte(photo: Pixels) -> Pixels:
    """255 where an RGB photo shows its sitter, and 0 on the plain, pale wall behind."""
    smooth = cv2.GaussianBlur(photo, (3, 3), 0)
    grey = smooth.mean(axis=2)
    is_pale = grey > _WALL_BRIGHTNESS * np.median(grey[:, [0, -1]])
    is_plain = is_pale & (np.ptp(smooth, axis=2) < _WALL_CHROMA)
    parts = cv2.connectedComponents(is_plain.astype(np.uint8), connectivity=4)[1]
    is_wall = is_plain & np.isin(parts, np.concatenate([parts[0], parts[:, 0], parts[:, -1]]))
    # The outermost pixels are part wall, and would leave a pale rim on a dark background.
    sitter = cv2.erode(np.uint8(255) * ~is_wall, np.ones((3, 3), np.uint8))
    return np.asarray(cv2.GaussianBlur(sitter, (3, 3), 0), np.uint8)

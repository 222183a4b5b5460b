"""Reads what a detector learns from: labelled faces, close crops of more faces, and scenes."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from facepin.detection.search import rescale
from facepin.errors import OptionError
from facepin.geometry import Array, Pixels
from facepin.imaging import read_image
from facepin.io.paths import find_images
from facepin_trainer.augment.corpus import photo_key, read_corpus
from facepin_trainer.bundled.detector.regions import PROFILE_WEIGHT, labelled_faces

_LONGEST_SCENE_SIDE, _LONGEST_CROP_SIDE = 1024, 112
_SYNTHETIC_WEIGHT = 0.3  # The sampling weight of a synthetic picture, where a real one has 1.


class Sources:
    """All training pictures, numbered in one sequence: the corpora, the crops, and then the scenes.

    A crop is left out if a corpus holds the same photo. So `crops` may be the folder that the
    corpora were made from, and what remains of it are the faces that were too hard to label.
    """

    def __init__(
        self, corpora: Sequence[Path], crops: Sequence[Path], scenes: Sequence[Path]
    ) -> None:
        self._corpora = [read_corpus(corpus) for corpus in corpora]
        photos = self._column("photo")
        known = set(photos.tolist())
        self._crop_files = [
            path for path in find_images(crops) if photo_key(path.name) not in known
        ]
        self._scene_files = list(find_images(scenes))
        if not self._scene_files:
            raise OptionError(f"no images in {', '.join(map(str, scenes))}")
        self.crops = len(photos) + np.arange(len(self._crop_files))
        self.scenes = len(photos) + len(self.crops) + np.arange(len(self._scene_files))

    def digest(self) -> str:
        files = [(path.name, path.stat().st_size) for path in self._crop_files + self._scene_files]
        return hashlib.sha256(self._column("points").tobytes() + str(files).encode()).hexdigest()

    def pictures(self) -> Iterator[Pixels]:
        for record in itertools.chain(*self._corpora):
            yield np.asarray(cv2.resize(record["pixels"], None, fx=0.5, fy=0.5), np.uint8)
        for path in self._crop_files:
            yield _shrunk(read_image(path).pixels, _LONGEST_CROP_SIDE)
        for path in self._scene_files:
            yield _shrunk(read_image(path).pixels, _LONGEST_SCENE_SIDE)

    def scene_in_colour(self, index: int) -> Pixels:
        photo = read_image(self._scene_files[index - self.scenes[0]], colour=True).pixels
        return _shrunk(photo, _LONGEST_SCENE_SIDE)

    def labelled_faces(self) -> Array:
        """The corpora's faces, except those that are mostly occluded."""
        shown = np.flatnonzero((self._column("covered") > 0.5).mean(axis=1) < 0.75)
        faces = labelled_faces(shown, (self._column("points")[shown, :68, :2] + 0.5) / 2)
        weights = np.interp(self._column("yaw"), (20, 55), (1, PROFILE_WEIGHT))
        faces["score"] = np.where(self._column("is_real"), weights, _SYNTHETIC_WEIGHT)[shown]
        return faces

    def _column(self, name: str) -> Array:
        return np.concatenate([records[name] for records in self._corpora])


def _shrunk(picture: Pixels, longest_side: int) -> Pixels:
    return rescale(picture, min(longest_side / max(picture.shape[:2]), 1))

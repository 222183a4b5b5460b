"""Converts OpenCV's FacemarkLBF files. Coordinates span -1 to 1 in the box; nodes count from 1."""

import base64
import re

import numpy as np

from facepin.errors import ModelError
from facepin.geometry import Array, Floats
from facepin.model.arrays import Convention, Model, Stage
from facepin_trainer.importers.conversion import (
    build_stage,
    card_of_unknown_terms,
    check_depth,
    checked_floats,
)

# OpenCV's base64 data starts with a header of this length: its type, such as 1d, and then spaces.
_HEADER_BYTES = 24
_TYPES = {b"d": "<f8", b"f": "<f4", b"i": "<i4"}


class OpenCvYaml:
    """The YAML that OpenCV's FileStorage writes: named numbers, lists and matrices.

    One damaged byte can send cv2.FileStorage into an endless loop, and a general YAML parser
    builds an object for each of a model's millions of numbers. So this reads only what is needed.
    """

    def __init__(self, content: bytes) -> None:
        _, *parts = re.split(rb"\n(\w+):", content)
        self._entries = dict(zip(parts[0::2], parts[1::2], strict=True))

    def count(self, key: str) -> int:
        if not re.fullmatch(rb"\s*[1-9]\d{0,9}\s*", entry := self._entry(key)):
            raise ModelError(f"it is damaged: {key} is not a positive whole number")
        return int(entry)

    def array(self, key: str, *shape: int) -> Floats:
        """Reads the matrix or list named `key`, which must have exactly the size of `shape`."""
        data = self._entry(key).rpartition(b"data:")[2].strip()
        try:
            values = _decode(data).reshape(shape)
        except (ValueError, KeyError):
            size = " x ".join(map(str, shape))
            raise ModelError(f"it is damaged or cut short: {key} is not {size} numbers") from None
        return checked_floats(values)

    def _entry(self, key: str) -> bytes:
        if key.encode() not in self._entries:
            raise ModelError(f"it has no {key}: it is cut short, or is not a FacemarkLBF model")
        return self._entries[key.encode()]


def _decode(data: bytes) -> Array:
    if data.startswith(b"[") and data.endswith(b"]"):
        return np.array(data[1:-1].split(b","), float)
    encoded = data.removeprefix(b"!!binary |").translate(None, b" \r\n")
    decoded = base64.b64decode(encoded, validate=True)
    letter = decoded[:_HEADER_BYTES].strip().removeprefix(b"1")
    return np.frombuffer(decoded, _TYPES[letter], offset=_HEADER_BYTES)


SIGNATURES = (b"%YAML", b"\xef\xbb\xbf%YAML")

_TO_BOX_UNITS = np.float32(0.5)
_REACH = 0.5  # OpenCV crops to the box and half its size on each side.


def convert(content: bytes) -> Model:
    storage = OpenCvYaml(content)
    stages, trees, depth, points = map(
        storage.count, ("stages_n", "tree_n", "tree_depth", "n_landmarks")
    )
    check_depth(depth - 1)
    mean_shape = storage.array("regressor_meanshape", points, 2) * _TO_BOX_UNITS
    return Model(
        card_of_unknown_terms("opencv-lbf", "An OpenCV FacemarkLBF model, imported", mean_shape),
        mean_shape,
        tuple(_read_stage(storage, stage, points, trees, 2**depth) for stage in range(stages)),
        Convention.OPENCV,
        _REACH,
    )


def _read_stage(storage: OpenCvYaml, stage: int, points: int, trees: int, rows: int) -> Stage:
    """Reads one stage. In LBF every split has two pixels of its own, so none are shared."""
    leaf_count = rows // 2
    weights = storage.array(f"weights_{stage}", 2 * points, points * trees * leaf_count)
    names = [f"{stage}_{point}_{tree}" for point in range(points) for tree in range(trees)]
    offsets = np.stack([storage.array(f"tree_{name}", rows, 4) for name in names])
    thresholds = np.stack([storage.array(f"thresholds_{name}", rows) for name in names])
    pairs = np.arange(len(names) * (leaf_count - 1) * 2).reshape(len(names), -1, 2)
    return build_stage(
        anchors=np.arange(points).repeat(pairs.size // points),
        offsets=offsets[:, 1:leaf_count].reshape(-1, 2) * _TO_BOX_UNITS,
        pairs=pairs,
        thresholds=thresholds[:, 1:leaf_count] - 1,  # OpenCV's second child takes a - b >= t.
        leaves=weights.T.reshape(len(names), leaf_count, -1) * _TO_BOX_UNITS,
    )

"""Converts OpenCV's FacemarkLBF files. Its box spans -1 to 1, and its nodes count from 1."""

import numpy as np

from facepin.model.arrays import Convention, Model, Stage
from facepin_trainer.importers.foreign import build_stage, card_of_unknown_terms, check_depth
from facepin_trainer.importers.opencv_storage import Storage

OPENINGS = (b"%YAML", b"\xef\xbb\xbf%YAML")

_TO_BOX_UNITS = np.float32(0.5)
_REACH = 0.5  # OpenCV crops to the box and half its size on each side.


def convert(content: bytes) -> Model:
    storage = Storage(content)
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


def _read_stage(storage: Storage, stage: int, points: int, trees: int, rows: int) -> Stage:
    """Every split has two pixels of its own."""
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

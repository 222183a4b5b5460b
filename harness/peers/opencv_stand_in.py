"""A working model in FacemarkLBF's file format, made without OpenCV's trainer.

OpenCV's Python binding has `loadModel` and `fit`, but neither `addTrainingSample` nor `training`
(seen in the 3.4.18, 4.14.0 and 5.1.0 wheels). This model has OpenCV's default dimensions, so its
size, load time and speed are OpenCV's. Its splits are random, so its accuracy is not OpenCV's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from facepin.geometry import Array, Pixels
from peers.faces import Faces

RADII = (0.3, 0.2, 0.15, 0.12, 0.1)
RIDGE_PER_TREE = 3.0


@dataclass(frozen=True)
class StandIn:
    mean_shape: Array  # (points, 2); the box spans -1 to 1
    offsets: Array  # (stages, points, trees, nodes, 4); node 0 is unused
    thresholds: Array  # (stages, points, trees, nodes)
    weights: Array  # (stages, 2 * points, points * trees * leaves)
    fitted: Array  # (faces, points, 2): the model's predictions for its training faces


def fit(faces: Faces, radii: Sequence[float] = RADII, trees: int = 6, depth: int = 5) -> StandIn:
    """Draws random splits and fits a ridge regression to their leaves. Points are x + iy here."""
    random = np.random.default_rng(0)
    boxes = np.rint(faces.boxes)
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    targets = _complex((faces.shapes - centres[:, None]) / halves[:, None])
    mean = targets.mean(axis=0)
    current = np.tile(mean, (len(targets), 1))
    forest = (len(radii), len(mean), trees, 2**depth)
    offsets = random.uniform(-0.7, 0.7, (*forest, 4)) * np.reshape(radii, (-1, 1, 1, 1, 1))
    thresholds = random.integers(-10, 11, forest)
    weights = []
    for stage in range(len(radii)):
        turns = _similarity(mean, current)
        features = np.stack(
            [
                _features(*face, offsets[stage], thresholds[stage])
                for face in zip(faces.images, boxes, current, turns, strict=True)
            ]
        )
        gram = features @ features.T + RIDGE_PER_TREE * len(mean) * trees * np.eye(len(features))
        residuals = _real((targets - current) / turns[:, None]).reshape(len(features), -1)
        weights.append(np.linalg.solve(gram, residuals).T @ features)
        steps = (features @ weights[-1].T).reshape(len(features), -1, 2)
        current = current + turns[:, None] * _complex(steps)
    fitted = _real(current) * halves[:, None] + centres[:, None]
    return StandIn(_real(mean), offsets, thresholds, np.stack(weights), fitted)


def write(model: StandIn, path: Path, *, base64: bool = True) -> None:
    stages, points, trees, nodes = model.thresholds.shape
    flags = cv2.FILE_STORAGE_WRITE | (cv2.FILE_STORAGE_BASE64 if base64 else 0)
    storage = cv2.FileStorage(str(path), flags)
    storage.write("stages_n", stages)
    storage.write("tree_n", trees)
    storage.write("tree_depth", nodes.bit_length() - 1)
    storage.write("n_landmarks", points)
    storage.write("regressor_meanshape", model.mean_shape)
    for stage in range(stages):
        for point, tree in np.ndindex(points, trees):
            storage.write(f"tree_{stage}_{point}_{tree}", model.offsets[stage, point, tree])
            storage.startWriteStruct(
                f"thresholds_{stage}_{point}_{tree}", cv2.FILE_NODE_SEQ | cv2.FILE_NODE_FLOW
            )
            for threshold in model.thresholds[stage, point, tree].tolist():
                storage.write("", threshold)
            storage.endWriteStruct()
        storage.write(f"weights_{stage}", model.weights[stage])
    storage.release()


def _similarity(mean: Array, shapes: Array) -> Array:
    """The scale and rotation from the mean to each shape, as one complex factor for each.

    Like OpenCV, this measures a shape's size as the standard deviation of x - y.
    """
    mean, shapes = mean - mean.mean(), shapes - shapes.mean(axis=1, keepdims=True)
    scales = (shapes.real - shapes.imag).std(axis=1) / (mean.real - mean.imag).std()
    return scales * np.exp(1j * np.angle(shapes @ mean.conj()))


def _features(
    image: Pixels, box: Array, shape: Array, turn: complex, offsets: Array, thresholds: Array
) -> Array:
    """Returns the one-hot vector of the leaves that a face reaches, as FacemarkLBF computes it."""
    size = box[2:] - box[:2]
    first = np.maximum(0, box[:2] - size // 2)
    last = np.minimum(np.array(image.shape[::-1]) - 1, box[2:] + size // 2) - 1
    points, trees, nodes = thresholds.shape
    point, tree = np.indices((points, trees))
    node = np.ones((points, trees), int)
    for _ in range(nodes.bit_length() - 2):
        pairs = _complex(offsets[point, tree, node].reshape(points, trees, 2, 2))
        pixels = (_real(shape[:, None, None] + turn * pairs) + 1) * size / 2 + box[:2]
        x, y = np.moveaxis(np.clip(pixels, first, last).astype(int), -1, 0)
        values = image[y, x].astype(int)
        node = 2 * node + (values[..., 0] - values[..., 1] >= thresholds[point, tree, node])
    return np.eye(nodes // 2, dtype=np.float32)[node - nodes // 2].ravel()


def _complex(points: Array) -> Array:
    return points[..., 0] + 1j * points[..., 1]


def _real(points: Array) -> Array:
    return np.stack([points.real, points.imag], axis=-1)

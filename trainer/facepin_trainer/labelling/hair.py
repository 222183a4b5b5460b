"""Segments a photo's hair, and finds the points that it occludes."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from facepin.geometry import Array, Pixels
from facepin.schemes import IBUG68
from facepin_trainer.labelling.labels import Details, Label, Labeller

SEGMENTER_SIDE = 512
_FACE_SIDE, _BACKDROP = 240, (200, 200, 200)
# Hair often hangs behind the jaw, so each jaw point is tested this share of the way to the nose.
_INWARDS = np.zeros((68, 1))
_INWARDS[:17, 0] = np.interp(abs(np.arange(17) - 8), (4, 7), (0.08, 0))
_BEARD, _NOSE_AND_MOUTH = slice(3, 14), [*range(28, 36), *range(48, 68)]

Segmenter = Callable[[Pixels], Array]
"""From an RGB square of `SEGMENTER_SIDE` to the probability of hair at each of its pixels."""


def with_hair(labeller: Labeller, segmenter: Segmenter) -> Labeller:
    """Wraps a labeller, so that its details include the hair mask and what the hair occludes."""

    def add(image: Pixels, label: Label) -> Label:
        hair = find_hair(image, label.details.points[:68, :2], segmenter)
        return replace(label, details=under_hair(label.details, hair))

    return lambda images: [
        [label and add(image, label) for label in labels]
        for image, labels in zip(images, labeller(images), strict=True)
    ]


def under_hair(details: Details, hair: Pixels) -> Details:
    """Marks the points under the mask `hair` as covered, except those under a beard."""
    points = details.points[:68, :2]
    spots = np.vstack([points + _INWARDS * (points[29] - points), points[[8, 57]].mean(axis=0)])
    patch = (max(round(np.ptp(points, axis=0).max() / 30), 1),) * 2
    means = [cv2.getRectSubPix(hair, patch, spot).mean() for spot in spots.tolist()]
    *on_points, on_chin = np.interp(means, (10, 190), (0, 1))
    chances = np.array(on_points)
    chances[_BEARD] *= 1 - on_chin
    # Dark eyes are sometimes segmented as hair, so an eye counts only if its brow is covered too.
    chances[IBUG68.eyes] *= chances[17:27].reshape(2, 5).mean(axis=1).repeat(6)
    chances[_NOSE_AND_MOUTH] = 0
    return replace(details, covered=np.maximum(details.covered, chances), hair=hair)


def find_hair(image: Pixels, points: Array, segmenter: Segmenter) -> Pixels:
    """A mask of the image's size, from 0 to 255, for the head that has these points."""
    low, high = points.min(axis=0), points.max(axis=0)
    # The segmenter is made for selfies, so show it one head of that size on a plain background.
    scale = _FACE_SIDE / np.sqrt((high - low).prod())
    matrix = np.column_stack([scale * np.eye(2), SEGMENTER_SIDE / 2 - scale * (low + high) / 2])
    square = cv2.warpAffine(image, matrix, (SEGMENTER_SIDE,) * 2, borderValue=_BACKDROP)
    mask = cv2.convertScaleAbs(segmenter(np.asarray(square, np.uint8)), alpha=255)
    back = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(mask, matrix, image.shape[1::-1], flags=back), np.uint8)

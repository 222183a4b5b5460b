"""Non-maximum suppression: keeping the best of the candidates that show one face."""

import cv2
import numpy as np

from facepin.geometry import Array

SAME_FACE_OVERLAP = 0.3
MUCH_LARGER = 1.5


def best_of_overlapping(boxes: Array, scores: Array, overlap: float) -> Array:
    """Indices, best first, of boxes that share at most `overlap` of their union with a better."""
    if len(scores) < 2:
        return np.arange(len(scores))
    corner_and_size = boxes.astype(float)
    corner_and_size[:, 2:] -= boxes[:, :2]
    # OpenCV drops what does not score above 0.
    positive = scores - (scores.min() - 1)
    kept = cv2.dnn.NMSBoxes(corner_and_size.tolist(), positive.tolist(), 0, overlap)
    return np.asarray(kept, np.intp)


def one_per_face(boxes: Array, scores: Array, largest_face: float) -> Array:
    """Indices of the best candidate for each face.

    A face larger than `largest_face` also rules out worse ones that lie wholly within it: a fine
    level of the pyramid can see a small face in a large one's skin or hair.
    """
    best_first = best_of_overlapping(boxes, scores, SAME_FACE_OVERLAP)
    if len(best_first) < 2:
        return best_first
    low, high = boxes[best_first, :2], boxes[best_first, 2:]
    sizes = (high - low).max(axis=1)
    within = np.zeros(len(best_first), bool)
    # Where one box holds another of nearly its size, their overlap has settled it already.
    for large in np.flatnonzero(sizes > max(largest_face, MUCH_LARGER * sizes.min())):
        worse = slice(large + 1, None)
        within[worse] |= ((low[worse] > low[large]) & (high[worse] < high[large])).all(axis=1)
    return best_first[~within]


def encloses_better(boxes: Array, scores: Array) -> Array:
    """For each box, whether a much smaller one with a higher score lies wholly within it."""
    surrounds = np.zeros(len(scores), bool)
    if len(scores) > 1:
        low, high = boxes[:, :2], boxes[:, 2:]
        sizes = (high - low).max(axis=1)
        for large in np.flatnonzero(sizes > MUCH_LARGER * sizes.min()):
            within = ((low > low[large]) & (high < high[large])).all(axis=1)
            within &= MUCH_LARGER * sizes < sizes[large]
            surrounds[large] = (scores[within] > scores[large]).any()
    return surrounds

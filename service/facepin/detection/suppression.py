"""Non-maximum suppression: keeping the best of the candidates that show one face."""

import cv2
import numpy as np

from facepin.geometry import Array

SAME_FACE_OVERLAP = 0.3  # Boxes with a larger intersection over union (IoU) show the same face.
MUCH_LARGER = 1.5  # The ratio of sides above which one box counts as much larger than another.


def best_of_overlapping(boxes: Array, scores: Array, overlap: float) -> Array:
    """Greedy non-maximum suppression at the IoU `overlap`. Returns the kept indices, best first."""
    if len(scores) < 2:
        return np.arange(len(scores))
    corner_and_size = boxes.astype(float)
    corner_and_size[:, 2:] -= boxes[:, :2]
    # OpenCV drops boxes whose score is not positive, and these scores may be logits.
    positive = scores - (scores.min() - 1)
    kept = cv2.dnn.NMSBoxes(corner_and_size.tolist(), positive.tolist(), 0, overlap)
    return np.asarray(kept, np.intp)


def one_per_face(boxes: Array, scores: Array, largest_face: float) -> Array:
    """Indices of the best candidate for each face.

    A box larger than `largest_face` also suppresses boxes with lower scores that lie wholly inside
    it, since a fine level of the pyramid can mistake a large face's skin or hair for a small face.
    """
    best_first = best_of_overlapping(boxes, scores, SAME_FACE_OVERLAP)
    if len(best_first) < 2:
        return best_first
    low, high = boxes[best_first, :2], boxes[best_first, 2:]
    sizes = (high - low).max(axis=1)
    within = np.zeros(len(best_first), bool)
    # A box that encloses one of nearly its own size has a high IoU with it, and was handled above.
    for large in np.flatnonzero(sizes > max(largest_face, MUCH_LARGER * sizes.min())):
        worse = slice(large + 1, None)
        within[worse] |= ((low[worse] > low[large]) & (high[worse] < high[large])).all(axis=1)
    return best_first[~within]


def encloses_better(boxes: Array, scores: Array) -> Array:
    """For each box, whether a much smaller one with a higher score lies wholly within it."""
    encloses = np.zeros(len(scores), bool)
    if len(scores) > 1:
        low, high = boxes[:, :2], boxes[:, 2:]
        sizes = (high - low).max(axis=1)
        for large in np.flatnonzero(sizes > MUCH_LARGER * sizes.min()):
            within = ((low > low[large]) & (high < high[large])).all(axis=1)
            within &= MUCH_LARGER * sizes < sizes[large]
            encloses[large] = (scores[within] > scores[large]).any()
    return encloses

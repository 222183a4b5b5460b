"""A second opinion on the scenes' doubtful regions: a logistic regression on frozen DINOv2.

It sees colour and more of the surroundings than the detector does, and it knows heads from its
pretraining. So it recognises profiles, hats and shadows that the detector's sure faces lack.
"""

import cv2
import numpy as np

from facepin.geometry import Array, Floats, Pixels, as_matrix
from facepin.imaging.resample import resample
from facepin_trainer.bundled.dinov2 import PATCH, Backbone
from facepin_trainer.training.logistic import fit_logistic

GRID = 5  # A view is so many of the backbone's patches across.
_SIZE, _SPAN = PATCH * GRID, 1.8  # Its side, in pixels and in face heights.
_RIDGE = 0.02  # The regression's weight decay, for each example.


def features_of(backbone: Backbone, photo: Pixels, frames: Array) -> Floats:
    """For each frame in an RGB photo, the class token and the mean of the face's patches."""
    classes, patches = backbone.tokens(np.array([_view(photo, *each) for each in frames.tolist()]))
    return np.hstack([classes, patches[:, 1:-1, 1:-1].mean(axis=(1, 2))])


def teacher_logits(examples: Floats, is_face: Array, questions: Floats) -> Floats:
    """Fits the regression to the features `examples`, and applies it to those of `questions`."""
    mean, deviation = examples.mean(axis=0), examples.std(axis=0) + 1e-6
    # A large constant feature serves as an intercept that the weight decay hardly touches.
    known, unknown = (
        np.column_stack([(each - mean) / deviation, np.full(len(each), 100)])
        for each in (examples, questions)
    )
    weights = fit_logistic(known, is_face, _RIDGE * len(known))
    return np.asarray(unknown @ weights[:-1] + weights[-1], np.float32)


def _view(photo: Pixels, centre: complex, axis: complex) -> Pixels:
    turn = _SIZE / (_SPAN * axis)
    shift = (_SIZE - 1) / 2 * (1 + 1j) - turn * (centre - (0.5 + 0.5j))
    return resample(photo, as_matrix(turn, shift), _SIZE, cv2.BORDER_REPLICATE, cv2.INTER_LINEAR)

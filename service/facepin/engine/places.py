"""Where a face lies in its image: the map between box units and pixels (see kernels.py)."""

import numpy as np

from facepin.arrays import Array, Floats
from facepin.engine import kernels
from facepin.model.arrays import Model

WINDOW = slice(6, 10)


def from_boxes(model: Model, boxes: Floats) -> Floats:
    places = np.empty((len(boxes), kernels.PLACE_SIZE), np.float32)
    kernels.place_boxes(boxes, model.reach, int(model.convention), places)
    return places


def from_points(model: Model, template: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The places that lay `template` (in box units) over each of `points`, and their boxes.

    A box is upright, with the centre and side of the turned one.
    """
    turn = similarities(template, points)
    centre = as_complex(points).mean(axis=1) - turn * as_complex(template).mean()
    half_diagonal = np.abs(turn) * (0.5 + 0.5j)
    boxes = as_pairs(np.stack([centre - half_diagonal, centre + half_diagonal], 1)).reshape(-1, 4)
    places = from_boxes(model, boxes)
    places[:, 0] = places[:, 4] = turn.real
    places[:, 1], places[:, 3] = -turn.imag, turn.imag
    return places, boxes


def similarities(template: Floats, shapes: Floats) -> Array:
    """For each shape, the complex factor that best turns and scales `template` onto it."""
    turns = np.empty((len(shapes), 2), np.float32)
    kernels.fit_similarities(np.array(template, order="C"), np.array(shapes, order="C"), turns)
    return as_complex(turns)


def to_box_units(places: Floats, points: Floats) -> Floats:
    matrices = places[:, :6].reshape(-1, 2, 3)
    inverses = np.linalg.inv(matrices[:, :, :2]).transpose(0, 2, 1)
    return np.asarray((points - matrices[:, None, :, 2]) @ inverses, np.float32)


def as_complex(points: Array) -> Array:
    """(..., 2) as x + iy, in which a similarity is one multiplication."""
    return np.ascontiguousarray(points, np.float32).view(np.complex64)[..., 0]


def as_pairs(points: Array) -> Floats:
    return np.ascontiguousarray(points, np.complex64)[..., None].view(np.float32)

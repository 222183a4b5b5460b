"""Fitting the mapping to faces that people labelled with webmorph's 189 points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from facepin.geometry import Array
from facepin_trainer.bundled.mapping.webmorph import to_68_points
from facepin_trainer.labelling.mapping import (
    VERTEX_COUNT,
    Mapping,
    face_size,
    head_frame,
    mirror_points,
    mirror_vertices,
)

_NOSE_TIP = 4
_INNER_MOUTH_CORNERS = [78, 308]
# Which vertices may carry which points. Nearness cannot decide: shut lips touch, and then part.
_PARTS = {
    (17, 18, 19, 20, 21): (70, 63, 105, 66, 107, 46, 53, 52, 65, 55, 156, 124),
    (22, 23, 24, 25, 26): (300, 293, 334, 296, 336, 276, 283, 282, 295, 285, 383, 353),
    (27, 28, 29): (168, 6, 197, 195, 5),
    (30,): (_NOSE_TIP,),
    (31, 32, 33, 34, 35): (98, 240, 99, 97, 2, 94, 326, 328, 460, 327),
    (36,): (33,),
    (37, 38): (161, 160, 159, 158, 157),
    (39,): (133,),
    (40, 41): (163, 144, 145, 153, 154),
    (42,): (362,),
    (43, 44): (388, 387, 386, 385, 384),
    (45,): (263,),
    (46, 47): (390, 373, 374, 380, 381),
    (48,): (61,),
    (49, 50, 51, 52, 53): (185, 40, 39, 37, 0, 267, 269, 270, 409),
    (54,): (291,),
    (55, 56, 57, 58, 59): (146, 91, 181, 84, 17, 314, 405, 321, 375),
    (60,): (78,),
    (61, 62, 63): (80, 81, 82, 13, 312, 311, 310),
    (64,): (308,),
    (65, 66, 67): (88, 178, 87, 14, 317, 402, 318),
}
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Example:
    vertices: Array
    points: Array


def examples_of(views: Array, webmorph_points: Array) -> list[Example]:
    """A face and its mirror image, so that the fit is the same on both sides."""
    plain, mirrored = np.nanmean(views, axis=0)
    nose_tip = (plain[_NOSE_TIP, :2] + mirrored[_NOSE_TIP, :2]) / 2
    corners = (plain[_INNER_MOUTH_CORNERS, :2] + mirrored[_INNER_MOUTH_CORNERS[::-1], :2]) / 2
    points = to_68_points(webmorph_points, nose_tip, corners)
    return [Example(plain, points), Example(mirror_vertices(mirrored), mirror_points(points))]


def fit_mapping(examples: Sequence[Example]) -> Mapping:
    weights = np.zeros((68, VERTEX_COUNT))
    for points, vertices in _PARTS.items():
        for point in points:
            weights[point, list(vertices)] = _weights(examples, point, list(vertices))
    unmoved = Mapping(weights, np.zeros((68, 2)))
    misses = [
        (each.points - unmoved.points(each.vertices)[:, :2])
        @ np.linalg.inv(face_size(each.vertices) * head_frame(each.vertices)[:2, :2])
        for each in examples
    ]
    return Mapping(weights, np.mean(misses, axis=0))


def _weights(examples: Sequence[Example], point: int, vertices: list[int]) -> Array:
    """Weights of the nearest vertices. None is negative: frontal faces say nothing about depth,
    so a point must stay between its vertices to stay on the skin when the head turns."""
    gaps = np.array(
        [
            (each.vertices[vertices, :2] - each.points[point]) / face_size(each.vertices)
            for each in examples
        ]
    )
    nearest = np.linalg.norm(gaps.mean(axis=0), axis=1).argsort()[:_NEIGHBOURS]
    system = gaps[:, nearest].transpose(0, 2, 1).reshape(-1, len(nearest))
    # The last row asks for a sum of one; scaling afterwards makes that exact.
    solution, _ = nnls(np.vstack([system, np.ones(len(nearest))]), np.r_[np.zeros(len(system)), 1])
    weights = np.zeros(len(vertices))
    weights[nearest] = solution / solution.sum()
    return weights

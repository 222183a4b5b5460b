"""Fits labelling/mapping.json to faces that people labelled with webmorph's 189 points."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from facepin.geometry import Array
from facepin.imaging import read_image
from facepin_trainer.datasets import DatasetError, read_dataset
from facepin_trainer.labelling.mapping import (
    VERTEX_COUNT,
    Mapping,
    face_size,
    head_frame,
    mirror_points,
    mirror_vertices,
    write_mapping,
)
from facepin_trainer.labelling.networks import MediaPipeNetworks
from facepin_trainer.labelling.outline import evenly_spaced, evenly_spaced_jaw
from facepin_trainer.labelling.views import find_views

_NOSE_TIP = 4
_INNER_MOUTH_CORNERS = [78, 308]
# The vertices that each group of points may be made from. Choosing by distance alone would mix up
# the two lips, which touch in the photos and must still move apart when a mouth opens.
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
_WEBMORPH_POINTS = 189
# The numbers of webmorph's points along the jaw line, and at the chin.
_OUTLINE, _CHIN = [109, 185, 110, 186, 111, *range(125, 134), 114, 188, 113, 187, 112], 129


@dataclass(frozen=True)
class Example:
    vertices: Array
    points: Array


def refit(photos: Path, out: Path) -> None:
    """Fits the mapping to a folder of labelled `photos`, and writes it to `out`."""
    dataset, networks, examples = read_dataset([photos]), MediaPipeNetworks(), []
    if len(dataset.point_names) != _WEBMORPH_POINTS:
        raise DatasetError(f"{photos}: expected webmorph's {_WEBMORPH_POINTS} points")
    for sample in dataset.samples:
        for views in find_views(read_image(sample.image, colour=True).pixels, networks, 1):
            examples += examples_of(views, sample.points)
    write_mapping(fit_mapping(examples), out)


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
    """The weights of the nearest `vertices` that best give `point`, by least squares.

    They are kept non-negative. Frontal photos say nothing about depth, so only a point that lies
    between its vertices is sure to stay on the skin when the head turns.
    """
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


def to_68_points(points: Array, nose_tip: Array, inner_mouth_corners: Array) -> Array:
    """Converts webmorph's points. It has no nose tip or inner mouth corners, so pass those in."""
    between_eyes = points[[50, 51, 56, 57]].mean(axis=0)
    under_nose = (points[55] + points[[170, 172]].mean(axis=0)) / 2
    return np.vstack(
        [
            evenly_spaced_jaw(points[_OUTLINE], _OUTLINE.index(_CHIN)),
            _brow(points[71:76]),
            _brow(points[82:77:-1])[::-1],
            np.linspace(between_eyes, nose_tip, 4),
            np.linspace(points[64], under_nose, 3),
            np.linspace(under_nose, points[69], 3)[1:],
            _eye(points[[18, 19, 20, 21, 22]], points[[22, 30, 29, 28, 18]], points[0]),
            _eye(points[[23, 24, 25, 26, 27]], points[[27, 33, 32, 31, 23]], points[1]),
            points[[87, 88, 89, 90, 91, 92, 93, 108, 107, 106, 105, 104]],
            inner_mouth_corners[0],
            _inner_lip(points[96], inner_mouth_corners),
            inner_mouth_corners[1],
            _inner_lip(points[101], inner_mouth_corners[::-1]),
        ]
    )


def _brow(edge: Array) -> Array:
    """Five points along a brow's top edge, from the outside in, without its faint outer tip."""
    return evenly_spaced(np.vstack([(2 * edge[0] + edge[1]) / 3, edge[1:]]), 5)


def _eye(upper: Array, lower: Array, pupil: Array) -> Array:
    """The corners, and on each lid two points a third of the eye apart, about the pupil."""
    eye = np.vstack([evenly_spaced(upper, 4), evenly_spaced(lower, 4)[1:3]])
    width = eye[3] - eye[0]
    eye[[1, 2, 4, 5]] += width * ((pupil - eye[[0, 3]].mean(axis=0)) @ width) / (width @ width)
    return eye


def _inner_lip(middle: Array, corners: Array) -> Array:
    """Three points: the lip's middle, and a quarter of the way from there to each corner."""
    return np.array([(3 * middle + corners[0]) / 4, middle, (3 * middle + corners[1]) / 4])

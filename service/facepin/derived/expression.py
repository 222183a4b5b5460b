"""Gaze and ARKit's blendshapes, both read from the mesh.

Blinks and looks are measured directly. A three-layer perceptron gives the other shapes. It learns
from real neutral faces, moved by the expressions of ICT-FaceKit, which is copyright 2020 USC
Institute for Creative Technologies, under the MIT licence.
"""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np

from facepin.aligner import Face, Fits
from facepin.derived import mesh_kernels
from facepin.derived.mesh import (
    Weights,
    bundled_weights,
    face_transform,
    fit_meshes,
    require_close_ups,
    side_by_side,
    with_outputs,
)
from facepin.derived.points import split_columns
from facepin.derived.pose import fit_heads
from facepin.geometry import Array, Floats, Pixels, sigmoid

MESH_RESULTS = ("mesh", "transform", "blendshapes", "gaze")

_PAIRED = (
    "browDown browOuterUp cheekSquint eyeBlink eyeLookDown eyeLookIn eyeLookOut eyeLookUp "
    "eyeSquint eyeWide jaw mouth mouthDimple mouthFrown mouthLowerDown mouthPress mouthSmile "
    "mouthStretch mouthUpperUp noseSneer"
)
_SINGLE = (
    "browInnerUp cheekPuff jawForward jawOpen mouthClose mouthFunnel mouthPucker mouthRollLower "
    "mouthRollUpper mouthShrugLower mouthShrugUpper tongueOut"
)
BLENDSHAPES = tuple(
    sorted(
        [name + side for name in _PAIRED.split() for side in ("Left", "Right")] + _SINGLE.split()
    )
)
"""ARKit's 52 names, in MediaPipe's order. Left is the person's own, so the image's right."""
UNMEASURED = ("cheekPuff", "cheekSquintLeft", "cheekSquintRight", "jawForward", "tongueOut")
"""These barely move any point that the model measures, so they are always NaN."""
FULL_TURN = 30.0
"""The degrees by which an eye has turned in the head when an eyeLook shape is 1."""


def _columns(*names: str) -> Array:
    return np.array([BLENDSHAPES.index(name) for name in names])


def _span(axis: int, starts: list[int], ends: list[int]) -> Floats:
    """Weights on the network's inputs that give the distance between two groups of vertices."""
    weights, vertices = (
        np.zeros(mesh_kernels.EXPRESSION_FEATURES, "f4"),
        mesh_kernels.EXPRESSION_VERTICES,
    )
    signs = 1.0 * np.isin(vertices, ends) - np.isin(vertices, starts)
    weights[axis : mesh_kernels.HEAD_DIRECTION : 2] = signs / len(ends)
    return weights


def _of_eye(side: str) -> list[bool]:
    return [name.startswith("eye") and name.endswith(side) for name in BLENDSHAPES]


_BLINKS = _columns("eyeBlinkRight", "eyeBlinkLeft")  # The eye on the image's left comes first.
_WIDEST_EYE, _SHUT_EYE = 0.53, 0.07  # The lids' height over their width, at a blink of 0 and of 1.
# (features, 4): it takes the network's inputs to each eye's height, and then to each one's width.
_LID_SPANS = np.column_stack(
    [
        _span(1, [153, 144], [160, 158]),
        _span(1, [373, 380], [385, 387]),
        _span(0, [33], [133]),
        _span(0, [362], [263]),
    ]
)
# Both eyes turn together: to the image's right, to its left, up and down.
_LOOKS = _columns(
    *("eyeLookInRight", "eyeLookOutLeft", "eyeLookOutRight", "eyeLookInLeft"),
    *("eyeLookUpRight", "eyeLookUpLeft", "eyeLookDownRight", "eyeLookDownLeft"),
)
_LOOK_AXES, _LOOK_SIGNS = np.repeat([2, 3], 4), np.array([1, 1, -1, -1] * 2, np.float32) / FULL_TURN
# (3, 52): the shapes that cannot be measured without the left eye, the right eye and the mouth.
_NEEDS_PART = np.array(
    [_of_eye("Right"), _of_eye("Left"), [name.startswith(("mouth", "jaw")) for name in BLENDSHAPES]]
)
_SURELY_SHUT = 0.8  # A lower probability is often that of a narrow eye, whose iris still shows.
_NEVER_KNOWN = np.isin(BLENDSHAPES, UNMEASURED)


class Gaze(NamedTuple):
    """Where the eyes look, in degrees along the image's axes. A look into the lens is 0."""

    yaw: Annotated[Array, float, "Positive to the image's right."]
    pitch: Annotated[Array, float, "Positive upwards."]


class Reading(NamedTuple):
    """What `read_meshes` measures, with a row for each face."""

    hidden: Array
    """For the left eye, the right eye and the mouth: True if it is covered or turned away."""
    shut: Floats
    """For each eye, the probability that it is shut, or 0 if its close-up is not trusted."""
    eyes: Floats
    """The inputs of the gaze's linear map."""
    angles: Floats
    """The gaze's yaw and pitch, and then the same relative to the head."""
    features: Floats
    """The inputs of the blendshape network."""


def face_gaze(face: Face | Fits) -> Gaze:
    """Where a `Face` looks, or each face of `Fits`.

    The angles are NaN unless an eye is open, in view, and large enough for its iris to be placed.
    """
    return Gaze(*split_columns(_result(face, "gaze").astype(float)))


def face_blendshapes(face: Face | Fits) -> dict[str, Array]:
    """ARKit's 52 blendshapes by name, each from 0 to 1, for a `Face` or for each face of `Fits`.

    Left is the person's own. A shape that cannot be measured, as on a covered mouth, is NaN.
    """
    values = _result(face, "blendshapes").astype(float)
    return dict(zip(BLENDSHAPES, np.moveaxis(values, -1, 0), strict=True))


def add_mesh_results(fits: Fits, image: Pixels, include: Collection[str]) -> None:
    """Put those of `MESH_RESULTS` that `include` names into `fits.outputs`, from one mesh fit."""
    if names := [name for name in MESH_RESULTS if name in include]:
        results = mesh_results(fits, names)
        if "transform" in names:
            meshed = Fits(fits.boxes, fits.landmarks, None, with_outputs(fits.outputs, results))
            results["transform"] = face_transform(meshed, image)
        for each in filter(None, (fits, fits.base)):
            each.outputs = with_outputs(each.outputs, {name: results[name] for name in names})


def mesh_results(
    face: Face | Fits, names: Collection[str], heads: Array | None = None
) -> dict[str, Array]:
    """The mesh, and the gaze and the blendshapes if they are named, with a row for each face.

    A caller that has the records of `fit_heads` already can pass them as `heads`.
    """
    require_close_ups(face)
    heads, weights = fit_heads(face) if heads is None else heads, bundled_weights()
    results = {"mesh": fit_meshes(face, heads, weights)}
    if "gaze" in names or "blendshapes" in names:
        reading = read_meshes(face, heads, results["mesh"], weights)
        results["gaze"] = reading.angles[:, :2]
        if "blendshapes" in names:
            results["blendshapes"] = blendshapes_of(reading, weights)
    return results


def _result(face: Face | Fits, name: str) -> Array:
    require_close_ups(face)
    if name in face.outputs:
        return face.outputs[name]
    rows = mesh_results(face, [name])[name]
    return rows.reshape(*face.landmarks.shape[:-2], rows.shape[1])


def read_meshes(face: Face | Fits, heads: Array, meshes: Floats, weights: Weights) -> Reading:
    count, anchors = len(meshes), weights["anchors"]
    names = "eyes_covered", "mouth_covered", "eye_weight", "eyes_shut"
    states = side_by_side(face.outputs, names, count) if count else np.empty((0, 7), np.float32)
    hidden = np.isnan(heads.reshape(count)["openings"]) | (states[:, :3] > 0.5)
    trust, shut = states[:, 3:5], states[:, 5:]
    eyes = np.zeros((count, 2, mesh_kernels.GAZE_FEATURES), np.float32)
    angles = np.empty((count, 4), np.float32)
    features = np.empty((count, mesh_kernels.EXPRESSION_FEATURES), np.float32)
    scratch = np.empty((len(anchors), 3), np.float32)
    parts = (
        face.outputs["lids"].reshape(count, 2, 16, 2),
        face.outputs["irises"].reshape(count, 2, 5, 2),
    )
    close_ups = np.concatenate(parts, axis=2, dtype=np.float32)
    iris_weights = trust * ((shut < _SURELY_SHUT) & ~hidden[:, :2])
    mesh_kernels.read_meshes(
        meshes, anchors, close_ups, iris_weights, weights["gaze"], scratch, eyes, angles, features
    )
    return Reading(hidden, shut * trust, eyes, angles, features)


def run_network(values: Floats, weights: Weights) -> Floats:
    """The blendshape network. Each layer is (inputs + 1, outputs), with its bias last."""
    for layer in ("1", "2", "3"):
        values = values @ weights[layer][:-1] + weights[layer][-1]
        values = sigmoid(values) if layer == "3" else np.maximum(values, 0)
    return values


def blendshapes_of(reading: Reading, weights: Weights) -> Floats:
    values = run_network(reading.features, weights)
    spans = reading.features @ _LID_SPANS
    closure = (_WIDEST_EYE - spans[:, :2] / np.maximum(spans[:, 2:], 1e-6)) / (
        _WIDEST_EYE - _SHUT_EYE
    )
    # The cube keeps narrow eyes low. The close-up's belief that an eye is shut closes the rest.
    blinks = np.minimum(np.maximum(closure, 0), 1) ** 3
    values[:, _BLINKS] = blinks + (1 - blinks) * reading.shut**3
    turns = (reading.angles - weights["resting_angles"])[:, _LOOK_AXES] * _LOOK_SIGNS
    values[:, _LOOKS] = np.minimum(np.maximum(turns, 0), 1)
    values[reading.hidden @ _NEEDS_PART | _NEVER_KNOWN] = np.nan
    return values

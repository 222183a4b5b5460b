"""Random views of a 3-D head, with the landmarks that a model would give for them.

Lengths are in millimetres; x runs right, y down and z away from the camera.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from facepin.derived import kernels
from facepin.errors import OptionError
from facepin.geometry import Array, as_complex, as_pairs, similarity
from facepin.schemes import MIRRORED_ORDER
from facepin_trainer.labelling.outline import as_drawn

_JAW = 17
_CORNERS = np.array([(36, 39), (42, 45), (60, 64)])
_RIGID = [27, 28, 29, 30, 31, 33, 35, 36, 39, 42, 45]
# The share of faces that show an expression, and its greatest weight. The rest are rare.
_EXPRESSIONS = {
    "eyeBlink": (0.3, 1.0),
    "eyeSquint": (0.3, 0.8),
    "jawOpen": (0.35, 0.6),
    "mouthSmile": (0.45, 1.0),
    "mouthUpperUp": (0.3, 0.7),
    "mouthLowerDown": (0.3, 0.7),
    "mouthClose": (0.0, 0.0),  # This shape only makes sense on top of jawOpen.
}
_RARE_EXPRESSION = 0.1, 0.7


@dataclass(frozen=True)
class Head:
    """A linear model of the 68 points, each array (..., 68, 3)."""

    neutral: Array
    identity: Array
    expression: Array
    expression_names: list[str]


def read_head(path: Path) -> Head:
    """ICT-FaceKit's 68 points, which are in centimetres with y up and z to the viewer."""
    try:
        with np.load(path) as file:
            arrays = [
                file[name] * (10.0, -10, -10) for name in ("neutral", "identity", "expression")
            ]
            return Head(arrays[0], arrays[1], arrays[2], file["expression_names"].tolist())
    except (KeyError, ValueError, TypeError):
        raise OptionError(
            f"{path} must be an .npz file of neutral, identity, expression and expression_names"
        ) from None


def adapted(head: Head, portraits: Array) -> Head:
    """Moves the head's points to match the labels of level, frontal `portraits`, (N, 68, 2).

    Labellers differ on where a brow or the jaw line begins, which would otherwise show up as pitch.
    """
    front, faces = as_complex(head.neutral[:, :2]), as_complex(portraits)
    turn, shift = similarity(faces[:, _JAW:], front[_JAW:])
    mean = as_pairs((turn[:, None] * faces + shift[:, None]).mean(axis=0))
    symmetric = (mean + mean[MIRRORED_ORDER] * (-1, 1)) / 2
    return replace(head, neutral=np.column_stack([symmetric, head.neutral[:, 2]]))


def random_views(head: Head, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """The regressor's inputs and targets, with a row for each view."""
    shapes, rotations = _random_shapes(head, count, random), _random_rotations(count, random)
    seen = _with_outline(shapes, rotations, random) @ rotations.swapaxes(1, 2)
    nearness = random.uniform(0, 1, (count, 1, 1)) ** 2 / 300  # A selfie is taken from 300 mm.
    landmarks = as_drawn(seen[..., :2] / (1 + seen[..., 2:] * nearness))
    landmarks += _errors(head, rotations, random)

    features = np.empty((count, 136), np.float32)
    turns = np.array(list(map(kernels.normalise, landmarks, features)))[:, None]
    axes = rotations.swapaxes(1, 2)[:, :2]
    upright = as_pairs(as_complex(axes[..., :2]) * abs(turns) / turns)
    widths = shapes[:, _CORNERS[:, 1], 0] - shapes[:, _CORNERS[:, 0], 0]
    outputs = [np.dstack([upright, axes[..., 2]]), np.log(widths / abs(turns)), shapes]
    return features, np.hstack([part.reshape(count, -1) for part in outputs], dtype=np.float32)


def _random_shapes(head: Head, count: int, random: np.random.Generator) -> Array:
    """Random heads, centred between the eyes. All have one size, as a photo cannot show scale."""
    kinds, kind_of = np.unique(
        [name.split("_")[0] for name in head.expression_names], return_inverse=True
    )
    shares, greatest = np.transpose([_EXPRESSIONS.get(kind, _RARE_EXPRESSION) for kind in kinds])
    draws = random.uniform(0, 1.2, (count, len(kinds))).clip(0, 1)
    weights = (draws * greatest * (random.random(draws.shape) < shares))[:, kind_of]
    weights *= random.random(weights.shape) > 0.1  # Left and right mostly move together.
    identities = random.standard_normal((count, len(head.identity)))
    resting = head.neutral + np.tensordot(identities, head.identity, 1)
    shapes = resting + np.tensordot(weights, head.expression, 1)
    sizes = np.linalg.norm(resting[:, _RIGID].std(axis=1), axis=1)
    shapes -= resting[:, [36, 45]].mean(axis=1, keepdims=True)
    return np.asarray(shapes * (sizes.mean() / sizes)[:, None, None])


def _random_rotations(count: int, random: np.random.Generator) -> Array:
    """Random yaw, pitch and roll of the head, combined with a random elevation of the camera."""
    wide = random.uniform(-95, 95, count)
    yaw = np.where(random.random(count) < 0.5, random.normal(0, 22, count), wide)
    elevation, nod, lean = random.standard_t(6, (3, count)).clip(-4, 4) * [[7], [11], [6]]
    neck = Rotation.from_euler("YXZ", np.column_stack([yaw, nod, lean]), degrees=True)
    camera = Rotation.from_euler("X", elevation[:, None], degrees=True)
    return np.asarray((camera * neck).as_matrix())


def _with_outline(shapes: Array, rotations: Array, random: np.random.Generator) -> Array:
    """Slides each self-occluded jaw point forwards over the cheek, to the face's visible outline.

    At that point's height, the cheek is modelled as a quarter of an ellipse.
    """
    jaw = shapes[:, :_JAW]
    front = shapes[:, [39, 42, 48, 54, 8], 2].mean(axis=1, keepdims=True)
    depth = np.maximum(jaw[..., 2] - front, 0) * random.uniform(0.85, 1.15, (len(shapes), 1))
    # How far the jaw and the front of the cheek reach outwards, across the line of sight.
    sideways = abs(jaw[..., 0]) * rotations[:, 2, 2, None]
    forwards = depth * np.sign(jaw[..., 0]) * rotations[:, 2, 0, None]
    angle = np.arctan2(forwards, sideways).clip(0, random.uniform(0.9, 1.4, (len(shapes), 1)))
    slid = shapes.copy()
    slid[:, :_JAW, 0] *= np.cos(angle)
    slid[:, :_JAW, 2] -= depth * np.sin(angle)
    return slid


def _errors(head: Head, rotations: Array, random: np.random.Generator) -> Array:
    """Correlated landmark noise, which is larger on the jaw, in profile and on the far side."""
    count, distances = len(rotations), cdist(head.neutral, head.neutral)
    covariance = np.exp(-((distances / 35) ** 2)) + 0.1 * np.exp(-distances / 10)
    errors = np.linalg.cholesky(covariance) @ random.standard_normal((count, 68, 2))
    turned = rotations[:, 2, 0, None]  # the sine of the yaw
    far_side = (turned * head.neutral[:, 0] / 30).clip(0, 1) * turned**2
    spread = (1 + turned**2 + 2 * far_side) * np.where(np.arange(68) < _JAW, 2.5, 1)
    return np.asarray(errors * (spread * random.lognormal(0.6, 0.4, (count, 1)))[..., None])

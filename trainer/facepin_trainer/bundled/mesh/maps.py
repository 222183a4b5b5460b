"""Fitting the linear maps from the landmarks and the close-up points to the mesh."""

import numpy as np
from scipy.spatial import KDTree

from facepin import Fits
from facepin.derived import kernels
from facepin.derived.mesh import CLOSE_UP_POINTS, side_by_side
from facepin.derived.mesh_kernels import CLOSE_UP_PARTS, CLOSE_UP_VERTICES, VERTICES, YAW_KNOTS
from facepin.derived.pose import head_pose
from facepin.geometry import Array, as_complex
from facepin.schemes import IRIS_VERTICES, MIRRORED_ORDER
from facepin_trainer.bundled.synthesis.turning import turned
from facepin_trainer.labelling.mapping import face_size, head_frame, read_mapping
from facepin_trainer.labelling.outline import as_drawn

_RANK = 96  # The number of principal components of the mesh that are kept.
# Each of these penalties is for one example, in units of the landmarks' radius squared.
_RIDGE, _SPREAD_RIDGE = 2e-5, 5e-5
_SMOOTHNESS = 1e-4  # This one is on the difference between the maps of neighbouring yaws.
_REACH = 2.5  # Centimetres. A close-up point moves only the vertices about this near its part.


def in_profile(
    landmarks: Array, mesh_points: Array, meshes: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    """Turns frontal meshes to a yaw of 35 to 100 degrees, where MediaPipe gives no labels.

    Returns their landmarks and the turned meshes. Each face keeps the real difference between the
    model's `landmarks` and the mesh's own `mesh_points`, enlarged as it is in profile.
    """
    mapping, points, results = read_mapping(), [], []
    for mesh in meshes.astype(float):
        frame, centre = head_frame(mesh), mesh.mean(axis=0)
        new_frame = turned(np.eye(3), random.uniform(35, 100), random.normal(0, 12))
        new_frame = new_frame @ turned(np.eye(3), 0, random.normal(0, 12))
        results.append((mesh - centre) @ frame.T @ new_frame + centre)
        points.append(mapping.points(results[-1])[:, :2])
    sizes = np.array([face_size(mesh) for mesh in meshes])[:, None, None]
    errors = 1.5 * (landmarks - mesh_points) + sizes * random.normal(0, 0.015, landmarks.shape)
    return as_drawn(np.array(points)) + errors, np.array(results)


def fit_maps(landmarks: Array, meshes: Array, mirror_order: Array) -> dict[str, Array]:
    """The arrays "maps" and "basis", by ridge regression on these faces and their mirror images."""
    landmarks = np.concatenate([landmarks, landmarks[:, MIRRORED_ORDER] * (-1, 1)])
    meshes = np.concatenate([meshes, meshes[:, mirror_order] * (-1, 1, 1)], dtype=np.float32)
    inputs, factors = _normalise(landmarks)
    flat = (as_complex(meshes[..., :2]) - as_complex(landmarks.mean(axis=1))[:, None]) / factors
    targets = np.hstack([flat.real, flat.imag, meshes[..., 2] / abs(factors)], dtype=np.float32)
    mean = targets.mean(axis=0)
    targets -= mean
    components = np.linalg.eigh(targets.T @ targets)[1][:, -_RANK:]

    yaws = head_pose(landmarks).yaw.clip(-90, 90)
    shares = (1 - abs(yaws[:, None] - YAW_KNOTS) / np.diff(YAW_KNOTS)[0]).clip(0)
    centre = inputs.mean(axis=0)
    rows = np.column_stack([inputs - centre, np.ones(len(inputs))])
    design = (shares[..., None] * rows[:, None]).reshape(len(rows), -1)
    steps = np.diff(np.eye(len(YAW_KNOTS)), axis=0)
    penalty = _RIDGE * np.eye(len(YAW_KNOTS)) + _SMOOTHNESS * steps.T @ steps
    penalty = np.kron(penalty, np.diag([1.0] * 136 + [1e-3])) * len(rows)
    maps = np.linalg.solve(design.T @ design + penalty, design.T @ (targets @ components))
    maps = maps.reshape(len(YAW_KNOTS), 137, _RANK)
    maps[:, -1] -= centre @ maps[:, :-1]
    return {"maps": maps.astype(np.float32), "basis": np.vstack([components.T, mean]).astype("f2")}


def fit_spread(fits: Fits, guesses: Array, meshes: Array, canonical: Array) -> Array:
    """How far each vertex follows each close-up point, (82, 478).

    `guesses` are the meshes from the landmarks alone, and `meshes` the labels. A close-up point's
    own vertex follows it exactly. The irises move nothing else.
    """
    count = len(meshes)
    sizes = abs(_normalise(fits.landmarks.astype(float))[1])[..., None]
    seen = side_by_side(fits.outputs, CLOSE_UP_POINTS, count).reshape(count, -1, 2)
    trust = side_by_side(fits.outputs, ("eye_weight", "mouth_weight"), count)[
        :, CLOSE_UP_PARTS, None
    ]
    misses = np.vstack(
        [*np.moveaxis(trust * (seen - guesses[:, CLOSE_UP_VERTICES, :2]) / sizes, 2, 0)]
    )
    errors = np.vstack([*np.moveaxis((meshes - guesses)[..., :2] / sizes, 2, 0)])
    spread = np.zeros((len(CLOSE_UP_VERTICES), VERTICES))
    for part in range(3):
        rows = (part == CLOSE_UP_PARTS) & ~np.isin(CLOSE_UP_VERTICES, IRIS_VERTICES)
        inputs = misses[:, rows]
        penalty = _SPREAD_RIDGE * len(inputs) * np.eye(rows.sum())
        solved = np.linalg.solve(
            inputs.T @ inputs + penalty, inputs.T @ errors[:, : len(canonical)]
        )
        distances = KDTree(canonical[CLOSE_UP_VERTICES[rows]]).query(canonical)[0]
        spread[rows, : len(canonical)] = solved * np.exp(-((distances / _REACH) ** 2))
    spread[:, CLOSE_UP_VERTICES] = np.eye(len(spread))
    return spread.astype(np.float16)


def _normalise(landmarks: Array) -> tuple[Array, Array]:
    """The maps' inputs (N, 136), and the complex factors (N, 1) that take them back to pixels."""
    inputs = np.empty((len(landmarks), 136), np.float32)
    factors = list(map(kernels.normalise, np.ascontiguousarray(landmarks, float), inputs))
    return inputs, np.array(factors)[:, None]

"""The compiled cascade: stage after stage, then the score. The trainer runs it too."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from facepin.engine.features import normalise, sample
from facepin.engine.jit import (
    F1,
    F2,
    F3,
    IMAGE,
    allocating,
    compiled,
    compiled_on_first_use,
    inlined,
    subroutine,
)
from facepin.engine.packing import DLIB, STAGE_ENTRY, Packed
from facepin.engine.pixels import clamp, prefetch_face
from facepin.engine.simd import LANES
from facepin.engine.transforms import (
    TRANSFORM_SIZE,
    XX,
    XY,
    YX,
    YY,
    X,
    Y,
    fit_transform,
    similarity,
)
from facepin.engine.trees import add_leaves, walk_trees
from facepin.geometry import Array, Floats, Pixels
from facepin.model.arrays import HEAD_OUTPUTS, NETWORK_CONFIDENCE, SCORE_FEATURES

# The columns of a report: the score's features, the score, and the transform that the fit suggests.
LAST_STEP, FROM_MEAN, FROM_START, NETWORK = range(HEAD_OUTPUTS, HEAD_OUTPUTS + 4)
ODDNESS, LOG_ODDNESS, SCORE, SETTLED = range(NETWORK + NETWORK_CONFIDENCE, SCORE_FEATURES + 2)
REPORT_SIZE = SETTLED + TRANSFORM_SIZE

_f32, _index = np.float32, np.uint64
_BYTES = types.uint8[:, ::1]
# A Packed is passed as a plain tuple, whose type numba recognises a microsecond sooner.
PACKED = types.Tuple(
    (
        *(from_dtype(STAGE_ENTRY)[::1], types.uint16[::1], F2, types.int16[::1], types.int8[::1]),
        *(F1, F2, F2, F2, F1, types.float64, types.int64, types.int64),
    )
)


class _Workspace(NamedTuple):
    spots: Floats
    addresses: Array
    values: Pixels
    rows: Array
    """Where each tree's leaf begins."""
    sums: Floats
    outputs: Floats


@allocating
def make_workspace(model: Packed) -> Any:
    probes = trees = columns = 0
    for stage in model.table:
        probes, trees = max(probes, stage.probes + LANES), max(trees, stage.trees)
        columns = max(columns, stage.width, stage.outputs)
    return _Workspace(
        np.empty((2, probes), _f32),
        np.empty(probes, np.int64),
        np.empty(3 * probes, np.uint8),
        np.empty(trees, _index),
        np.empty(columns, _f32),
        np.empty(columns, _f32),
    )


@subroutine
def _run_stage(
    image: Pixels, transform: Floats, model: Packed, index: int, shape: Floats, work: Any
) -> tuple[Any, Any]:
    """Leaves the stage's pixels, leaves and outputs in the workspace; returns the similarity."""
    values, rows = work.values, work.rows
    stage = model.table[index]
    a, b = similarity(model.mean_shape, shape, model.convention)
    sample(image, transform, model, stage, shape, (a, b), work)
    # The usual sizes are spelt out, so that the compiler unrolls their loops. As literals,
    # each would be compiled apart.
    if stage.contrast_group == 16:
        normalise(values, stage.probes, np.int64(16), work.spots)
    elif stage.contrast_group == 32:
        normalise(values, stage.probes, np.int64(32), work.spots)
    elif stage.contrast_group:
        normalise(values, stage.probes, stage.contrast_group, work.spots)
    nodes, leaves = model.nodes[stage.first_node :], model.leaves[stage.first_leaf :]
    walk_trees(nodes, leaves, stage.trees, stage.depth, stage.width, values, rows)
    add_leaves(model, stage, rows, work.sums, work.outputs)
    return a, b


@inlined
def _move(shape: Floats, update: Floats, a: Any, b: Any) -> float:
    """Adds the update, turned by (a + ib); returns its mean square."""
    squares = _f32(0)
    for point in range(len(shape)):
        dx, dy = update[2 * point], update[2 * point + 1]
        shape[point, 0] += a * dx - b * dy
        shape[point, 1] += b * dx + a * dy
        squares += dx * dx + dy * dy
    return float(squares / len(shape))


@inlined
def _merge(tries: Floats, shape: Floats) -> None:
    """The mean of the starts, less the two extremes of each coordinate where there are three."""
    count = len(tries)
    for point in range(len(shape)):
        for axis in range(2):
            low = high = summed = tries[0, point, axis]
            for start in range(1, count):
                value = tries[start, point, axis]
                low, high, summed = min(low, value), max(high, value), summed + value
            shape[point, axis] = (
                (summed - low - high) / (count - 2) if count > 2 else summed / count
            )


@inlined
def _log_distance(shape: Floats, other: Floats, a: Any, b: Any) -> float:
    """Log of the mean square distance from (a + ib) x `other`, apart from any shift."""
    sum_x = sum_y = squares = 0.0
    for point in range(len(shape)):
        dx = shape[point, 0] - (a * other[point, 0] - b * other[point, 1])
        dy = shape[point, 1] - (b * other[point, 0] + a * other[point, 1])
        sum_x, sum_y, squares = sum_x + dx, sum_y + dy, squares + dx * dx + dy * dy
    spread = (squares - (sum_x * sum_x + sum_y * sum_y) / len(shape)) / len(shape)
    return math.log(max(spread, 0.0) / (a * a + b * b + 1e-9) + 1e-7)


@inlined
def _squared_move(before: Floats, after: Floats) -> float:
    """Between two transforms: their shift, turn and change of size, in box sides, up to 1."""
    shift = (after[X] - before[X]) ** 2 + (after[Y] - before[Y]) ** 2
    turn = (after[XX] - before[XX]) ** 2 + (after[YX] - before[YX]) ** 2
    return float(clamp((shift + turn / 2) / (before[XX] ** 2 + before[YX] ** 2), 0.0, 1.0))


@compiled((IMAGE, F2, PACKED, types.int64, types.int64, F2, F3, F2))
def run_cascade(
    image: Pixels,
    transforms: Floats,
    packed: Any,
    stage_count: int,
    calibration: int,
    guesses: Floats,
    landmarks: Floats,
    reports: Floats,
) -> None:
    """Fits each face from its guess (or from the only one) and writes it in pixels.

    Unless `calibration` is negative, the confidence head and that row of weights fill `reports`.
    """
    model = Packed(*packed)
    workspace = make_workspace(model)
    outputs = workspace.outputs
    points = len(model.mean_shape)
    tries, shape = np.empty((len(model.starts), points, 2), _f32), np.empty((points, 2), _f32)
    start = np.empty((points, 2), _f32)
    apart = min(model.start_stages, stage_count)
    # The first stage mends the small network's coarse errors, and only blurs the large one's.
    first_stage = 1 if calibration == 1 and apart == 0 and stage_count > 1 else 0
    for face in range(len(transforms)):
        transform, guess = transforms[face], guesses[min(face, len(guesses) - 1)]
        for point in range(points):
            start[point, 0], start[point, 1] = guess[2 * point], guess[2 * point + 1]
        prefetch_face(image, transform)
        for attempt in range(len(tries)):
            a, b, x, y = model.starts[attempt]
            for point in range(points):
                tries[attempt, point, 0] = a * start[point, 0] - b * start[point, 1] + x
                tries[attempt, point, 1] = b * start[point, 0] + a * start[point, 1] + y
        if apart == 0:
            _merge(tries, shape)
        last_step = 0.0
        for index in range(first_stage, stage_count):
            for attempt in range(len(tries) if index < apart else 1):
                current = tries[attempt] if index < apart else shape
                a, b = _run_stage(image, transform, model, index, current, workspace)
                if model.convention == DLIB:
                    a, b = _f32(1), _f32(0)
                last_step = _move(current, outputs, a, b)
            if index == apart - 1:
                _merge(tries, shape)
        for point in range(points):
            x, y = shape[point, 0], shape[point, 1]
            landmarks[face, point, 0] = transform[XX] * x + transform[XY] * y + transform[X]
            landmarks[face, point, 1] = transform[YX] * x + transform[YY] * y + transform[Y]
        if calibration < 0:
            continue
        a, b = _run_stage(image, transform, model, stage_count, shape, workspace)
        report = reports[face]
        for output in range(HEAD_OUTPUTS):
            report[output] = outputs[output]
        report[LAST_STEP] = math.log(last_step + 1e-7)
        report[FROM_MEAN] = _log_distance(shape, model.mean_shape, a, b)
        report[FROM_START] = _log_distance(shape, start, _f32(1), _f32(0))
        for output in range(NETWORK_CONFIDENCE):
            report[NETWORK + output] = guess[3 * points + output] if len(guess) > 2 * points else 0
        settled = report[SETTLED:]
        fit_transform(model.mean_shape, model.tight_box, model.reach, landmarks[face], settled)
        report[ODDNESS] = _squared_move(transform, settled)
        report[LOG_ODDNESS] = math.log(report[ODDNESS] + 1e-3)
        logit = model.calibration[calibration, SCORE_FEATURES]
        for term in range(SCORE_FEATURES):
            logit += model.calibration[calibration, term] * report[term]
        report[SCORE] = clamp(1 / (1 + math.exp(-logit)), 0.0, 1.0)


@subroutine
def run_stage_at(
    image: Pixels, transform: Floats, model: Packed, index: int, points: Floats, shape: Floats,
    work: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """One stage at `points`, which are in pixels; `shape` receives them in box units.

    Returns a and b, where a + ib takes lengths in the mean shape's frame to pixels.
    """
    area = transform[XX] * transform[YY] - transform[XY] * transform[YX]
    for point in range(len(shape)):
        x, y = points[point, 0] - transform[X], points[point, 1] - transform[Y]
        shape[point, 0] = (transform[YY] * x - transform[XY] * y) / area
        shape[point, 1] = (transform[XX] * y - transform[YX] * x) / area
    a, b = _run_stage(image, transform, model, index, shape, work)
    return transform[XX] * a + transform[XY] * b, transform[YX] * a + transform[YY] * b


@compiled_on_first_use((IMAGE, F2, PACKED, types.int64, F3, _BYTES, _BYTES, F2))
def inspect_stage(
    image: Pixels,
    transforms: Floats,
    packed: Any,
    index: int,
    shapes: Floats,
    pixels: Pixels,
    leaves: Pixels,
    outputs: Floats,
) -> None:
    """What one stage sees, reaches and says at each of `shapes`, which are in pixels."""
    model = Packed(*packed)
    workspace = make_workspace(model)
    values, rows, said = workspace.values, workspace.rows, workspace.outputs
    stage, shape = model.table[index], np.empty((len(model.mean_shape), 2), _f32)
    for face in range(len(transforms)):
        run_stage_at(image, transforms[face], model, index, shapes[face], shape, workspace)
        for probe in range(stage.probes):
            pixels[face, probe] = values[probe]
        for tree in range(stage.trees):
            leaves[face, tree] = np.int64(rows[tree]) // stage.width % (1 << stage.depth)
        for output in range(outputs.shape[1]):
            outputs[face, output] = said[output]

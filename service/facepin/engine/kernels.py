"""The compiled cascade: sample pixels, walk trees, add leaves. The trainer runs these too.

They share one file because numba's cache does not notice a change in another.
A face's `place` is 10 floats: the 2x3 matrix from box units to pixels, then the window
(x1, y1, x2, y2) outside which no pixel is read.
"""

import math
from typing import Any

import numpy as np
from numba import from_dtype, types

from facepin.arrays import Array, Floats, Pixels
from facepin.engine.compiler import compiled, inlined
from facepin.engine.lanes import LANES, load, prefetch, splat, store, total, where_above
from facepin.engine.packing import CACHE_LINE, STAGE_ENTRY, Packed
from facepin.model.arrays import EVIDENCE, JUDGE_OUTPUTS, Convention

PLACE_SIZE = 10
MAX_BOX_SIDE = 1e9
CONTRAST = 40.0  # grey levels for one standard deviation of a normalised group
LOCAL_CONTRAST = 0.8  # the weight of a group's own variance, against the whole face's
NOISE_VARIANCE = 4.0

_DLIB, _OPENCV = int(Convention.DLIB), int(Convention.OPENCV)
_f32, _index = np.float32, np.uint64  # unsigned indices skip numba's test for negative ones

_IMAGE = types.Array(types.uint8, 3, "A", readonly=True)
_F1, _F2, _F3 = (types.Array(types.float32, dims, "C") for dims in (1, 2, 3))
_BYTES = types.uint8[:, ::1]
_PACKED = types.NamedTuple(
    (
        *(from_dtype(STAGE_ENTRY)[::1], types.uint16[::1], _F2, types.int16[::1], types.int8[::1]),
        *(_F1, _F2, _F2, _F1, types.int64, types.int64),
    ),
    Packed,
)


@compiled((_F2, types.float64, types.int64, _F2))
def place_boxes(boxes: Floats, reach: float, convention: int, places: Floats) -> None:
    for face in range(len(boxes)):
        x1, y1, x2, y2 = boxes[face, 0], boxes[face, 1], boxes[face, 2], boxes[face, 3]
        width, height, x, y = x2 - x1, y2 - y1, (x1 + x2) / 2, (y1 + y2) / 2
        if convention != _DLIB and convention != _OPENCV:
            width = height = math.sqrt(width) * math.sqrt(height)
        half_x = max(width, x2 - x1) / 2 + reach * width
        half_y = max(height, y2 - y1) / 2 + reach * height
        place = places[face]
        place[0], place[1], place[2], place[3], place[4], place[5] = width, 0, x, 0, height, y
        place[6], place[7], place[8], place[9] = x - half_x, y - half_y, x + half_x, y + half_y


@compiled((_F2, types.int64, types.int64))
def first_bad_box(boxes: Floats, width: int, height: int) -> int:
    """The index of a box that is not finite, has no area or misses the image; else -1."""
    for face in range(len(boxes)):
        x1, y1, x2, y2 = boxes[face, 0], boxes[face, 1], boxes[face, 2], boxes[face, 3]
        has_area = 0 < x2 - x1 < MAX_BOX_SIDE and 0 < y2 - y1 < MAX_BOX_SIDE
        if not (has_area and x2 > -0.5 and y2 > -0.5 and x1 < width - 0.5 and y1 < height - 0.5):
            return face
    return -1


@inlined
def _clamp(value: Any, low: Any, high: Any) -> Any:
    """Also takes NaN to `low`, so that no shape can lead to a read outside the image."""
    value = value if value > low else low
    return value if value < high else high


@inlined
def _similarity(mean: Floats, shape: Floats, convention: int) -> tuple[Any, Any]:
    """(a, b) such that (a + ib) turns and scales the mean shape onto `shape`."""
    points = len(mean)
    mean_x = mean_y = shape_x = shape_y = dot = cross = norm = skew = mean_skew = 0.0
    for point in range(points):
        mx, my, x, y = mean[point, 0], mean[point, 1], shape[point, 0], shape[point, 1]
        mean_x, mean_y, shape_x, shape_y = mean_x + mx, mean_y + my, shape_x + x, shape_y + y
        dot += np.float64(mx) * x + np.float64(my) * y
        cross += np.float64(mx) * y - np.float64(my) * x
        norm += np.float64(mx) * mx + np.float64(my) * my
    dot -= (mean_x * shape_x + mean_y * shape_y) / points
    cross -= (mean_x * shape_y - mean_y * shape_x) / points
    norm -= (mean_x * mean_x + mean_y * mean_y) / points
    if norm < 1e-9:
        return _f32(1), _f32(0)
    if convention == _OPENCV:
        # OpenCV takes the scale from the spread of x - y.
        for point in range(points):
            skew += (shape[point, 0] - shape[point, 1] - (shape_x - shape_y) / points) ** 2
            mean_skew += (mean[point, 0] - mean[point, 1] - (mean_x - mean_y) / points) ** 2
        norm = math.hypot(dot, cross) / math.sqrt(skew / mean_skew)
    return _f32(dot / norm), _f32(cross / norm)


@compiled((_F2, _F3, _F2))
def fit_similarities(mean: Floats, shapes: Floats, turns: Floats) -> None:
    for face in range(len(shapes)):
        turns[face, 0], turns[face, 1] = _similarity(mean, shapes[face], 0)


@compiled()
def _read_pixels(
    image: Pixels, place: Floats, convention: int, spots: Floats, count: int, values: Pixels
) -> None:
    """The grey values at the first `count` of `spots`, (2, n) in pixels, which it overwrites."""
    last_x, last_y, zero = _f32(image.shape[1] - 1), _f32(image.shape[0] - 1), _f32(0)
    left, right = _clamp(place[6], zero, last_x), _clamp(place[8], zero, last_x)
    top, bottom = _clamp(place[7], zero, last_y), _clamp(place[9], zero, last_y)
    rounding = _f32(0 if convention == _OPENCV else 0.5)
    xs, ys = spots[0], spots[1]
    columns, rows = spots[2].view(np.uint32), spots[3].view(np.uint32)
    for spot in range(count):
        columns[spot] = np.int32(_clamp(xs[spot] + rounding, left, right))
        rows[spot] = np.int32(_clamp(ys[spot] + rounding, top, bottom))
    if image.shape[2] == 1:
        for spot in range(count):
            values[spot] = image[rows[spot], columns[spot], 0]
    else:
        # In 65536ths: dlib's mean, rounded down, or the luma of JPEG and OpenCV.
        weights = (21846, 21846, 21846, 0) if convention == _DLIB else (19595, 38470, 7471, 32768)
        for spot in range(count):
            row, column = rows[spot], columns[spot]
            red, green, blue = image[row, column, 0], image[row, column, 1], image[row, column, 2]
            grey = red * weights[0] + green * weights[1] + blue * weights[2] + weights[3]
            values[spot] = grey >> 16
    if convention == _DLIB:
        for spot in range(count):
            x, y = xs[spot] + rounding, ys[spot] + rounding
            values[spot] *= (x >= 0) & (y >= 0) & (x < last_x + 1) & (y < last_y + 1)


@inlined
def _normalise(values: Pixels, count: int, group: int, moments: Floats) -> None:
    """Give each group of probes the same brightness and nearly the same contrast."""
    groups, share = count // group, _f32(1 / group)
    face_variance = _f32(0)
    for index in range(groups):
        sums = squares = splat(0)
        for first in range(index * group, (index + 1) * group, LANES):
            pixels = load(values, first)
            sums, squares = sums + pixels, squares + pixels * pixels
        mean = total(sums) * share
        moments[0, index], moments[1, index] = mean, total(squares) * share - mean * mean
        face_variance += moments[1, index]
    floor = _f32((1 - LOCAL_CONTRAST) * face_variance / groups + NOISE_VARIANCE)
    for index in range(groups):
        variance = _f32(LOCAL_CONTRAST) * moments[1, index] + floor
        moments[1, index] = _f32(CONTRAST) / np.sqrt(variance)
    for index in range(groups):
        mean, gain = splat(moments[0, index]), splat(moments[1, index])
        for first in range(index * group, (index + 1) * group, LANES):
            level = (load(values, first) - mean) * gain + splat(128)
            level = where_above(level, splat(0), level, splat(0))
            store(values, first, where_above(splat(255), level, level, splat(255)))


@inlined
def descend(nodes: Array, root: int, depth: int, values: Pixels, first_value: int) -> int:
    """The leaf reached in the tree at nodes[root:]. It has no branch to mispredict."""
    node = 0
    for _ in range(depth):
        at = root + 3 * node
        a = np.int32(values[_index(first_value + nodes[_index(at)])])
        b = np.int32(values[_index(first_value + nodes[_index(at + 1)])])
        node = 2 * node + 1 + (a - b > nodes[_index(at + 2)])
    return node - ((1 << depth) - 1)


@inlined
def _walk_trees(model: Packed, stage: Any, depth: int, values: Pixels, rows: Array) -> None:
    nodes, leaves, width = model.nodes, model.leaves, stage.width
    root, first_row = stage.first_node, stage.first_leaf
    for tree in range(stage.trees):
        row = first_row + descend(nodes, root, depth, values, 0) * width
        rows[tree] = row
        # Leaves are rarely in the cache: fetch them while the other trees are walked.
        prefetch(leaves, row + width - 1)
        if width > CACHE_LINE:
            prefetch(leaves, row)
            prefetch(leaves, row + CACHE_LINE)
        root, first_row = root + 3 * ((1 << depth) - 1), first_row + (width << depth)


@inlined
def _add_leaves(model: Packed, stage: Any, rows: Array, sums: Floats, outputs: Floats) -> None:
    leaves, basis, width = model.leaves, model.basis, stage.width
    for column in range(0, width, 2 * LANES):
        low = high = splat(0)
        for tree in range(stage.trees):
            row = rows[tree]
            factor = splat(leaves[_index(row + width - 1)])
            low += load(leaves, row + column) * factor
            high += load(leaves, row + column + LANES) * factor
        store(sums, column, low)
        store(sums, column + LANES, high)
    sums[width - 1] = 1
    for column in range(0, stage.outputs, LANES):
        even = odd = splat(0)
        for component in range(0, width, 2):
            at = stage.first_basis + component * stage.outputs + column
            even += load(basis, at) * splat(sums[_index(component)])
            odd += load(basis, at + stage.outputs) * splat(sums[_index(component + 1)])
        store(outputs, column, even + odd)


@inlined
def _workspace(model: Packed) -> Any:
    probes = trees = columns = len(model.mean_shape)
    for stage in model.table:
        probes, trees = max(probes, stage.probes), max(trees, stage.trees)
        columns = max(columns, stage.width, stage.outputs)
    spots, values = np.empty((4, probes), _f32), np.empty(probes, np.uint8)
    return (
        spots,
        values,
        np.empty(trees, np.int64),
        np.empty(columns, _f32),
        np.empty(columns, _f32),
    )


@compiled()
def _run_stage(
    image: Pixels, place: Floats, model: Packed, index: int, shape: Floats, workspace: Any
) -> tuple[Any, Any]:
    """Leaves the stage's pixels, leaves and outputs in the workspace; returns the similarity."""
    spots, values, rows, sums, outputs = workspace
    stage = model.table[index]
    a, b = _similarity(model.mean_shape, shape, model.convention)
    xs, ys, point_xs, point_ys = spots[0], spots[1], spots[2], spots[3]
    for point in range(len(shape)):
        point_xs[point] = place[0] * shape[point, 0] + place[1] * shape[point, 1] + place[2]
        point_ys[point] = place[3] * shape[point, 0] + place[4] * shape[point, 1] + place[5]
    first, count = stage.first_probe, stage.probes
    anchors, dxs, dys = model.anchors[first:], model.offsets[0, first:], model.offsets[1, first:]
    for probe in range(count):
        xs[probe], ys[probe] = point_xs[anchors[probe]], point_ys[anchors[probe]]
    xx, xy = place[0] * a + place[1] * b, place[1] * a - place[0] * b
    yx, yy = place[3] * a + place[4] * b, place[4] * a - place[3] * b
    for probe in range(count):
        xs[probe] += xx * dxs[probe] + xy * dys[probe]
        ys[probe] += yx * dxs[probe] + yy * dys[probe]
    _read_pixels(image, place, model.convention, spots, count, values)
    if stage.contrast_group:
        _normalise(values, count, stage.contrast_group, spots)
    # A constant depth lets the compiler unroll the walk.
    if stage.depth == 4:
        _walk_trees(model, stage, 4, values, rows)
    elif stage.depth == 5:
        _walk_trees(model, stage, 5, values, rows)
    else:
        _walk_trees(model, stage, stage.depth, values, rows)
    _add_leaves(model, stage, rows, sums, outputs)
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


@compiled((_IMAGE, _F2, _PACKED, types.int64, types.boolean, _F3, _F3, _F2))
def run_cascade(
    image: Pixels,
    places: Floats,
    model: Packed,
    stage_count: int,
    judged: bool,
    start_shapes: Floats,
    landmarks: Floats,
    verdicts: Floats,
) -> None:
    """Fits each face from its start shape (or from the only one) and writes it in pixels.

    If `judged`, the stage after the last fills `verdicts` with the evidence and then the score.
    """
    workspace = _workspace(model)
    outputs = workspace[4]
    points = len(model.mean_shape)
    tries, shape = np.empty((len(model.starts), points, 2), _f32), np.empty((points, 2), _f32)
    apart = min(model.start_stages, stage_count)
    for face in range(len(places)):
        place, start = places[face], start_shapes[min(face, len(start_shapes) - 1)]
        for attempt in range(len(tries)):
            a, b, x, y = model.starts[attempt]
            for point in range(points):
                tries[attempt, point, 0] = a * start[point, 0] - b * start[point, 1] + x
                tries[attempt, point, 1] = b * start[point, 0] + a * start[point, 1] + y
        if apart == 0:
            _merge(tries, shape)
        last_step = 0.0
        for index in range(stage_count):
            for attempt in range(len(tries) if index < apart else 1):
                current = tries[attempt] if index < apart else shape
                a, b = _run_stage(image, place, model, index, current, workspace)
                if model.convention == _DLIB:
                    a, b = _f32(1), _f32(0)
                last_step = _move(current, outputs, a, b)
            if index == apart - 1:
                _merge(tries, shape)
        for point in range(points):
            x, y = shape[point, 0], shape[point, 1]
            landmarks[face, point, 0] = place[0] * x + place[1] * y + place[2]
            landmarks[face, point, 1] = place[3] * x + place[4] * y + place[5]
        if judged:
            a, b = _run_stage(image, place, model, stage_count, shape, workspace)
            verdict = verdicts[face]
            for output in range(JUDGE_OUTPUTS):
                verdict[output] = outputs[output]
            verdict[JUDGE_OUTPUTS] = math.log(last_step + 1e-7)
            verdict[JUDGE_OUTPUTS + 1] = _log_distance(shape, model.mean_shape, a, b)
            verdict[JUDGE_OUTPUTS + 2] = _log_distance(shape, start, _f32(1), _f32(0))
            logit = model.calibration[EVIDENCE]
            for term in range(EVIDENCE):
                logit += model.calibration[term] * verdict[term]
            verdict[EVIDENCE] = _clamp(1 / (1 + math.exp(-logit)), 0.0, 1.0)


@compiled((_IMAGE, _F2, _PACKED, types.int64, _F3, _BYTES, _BYTES, _F2))
def inspect_stage(
    image: Pixels,
    places: Floats,
    model: Packed,
    index: int,
    shapes: Floats,
    pixels: Pixels,
    leaves: Pixels,
    outputs: Floats,
) -> None:
    """What one stage sees, reaches and says at each of `shapes`, which are in box units."""
    workspace = _workspace(model)
    values, rows, said = workspace[1], workspace[2], workspace[4]
    stage = model.table[index]
    for face in range(len(places)):
        _run_stage(image, places[face], model, index, shapes[face], workspace)
        for probe in range(stage.probes):
            pixels[face, probe] = values[probe]
        for tree in range(stage.trees):
            leaves[face, tree] = (rows[tree] - stage.first_leaf) // stage.width % (1 << stage.depth)
        for output in range(outputs.shape[1]):
            outputs[face, output] = said[output]


@compiled((_IMAGE, _F2, types.float32, types.float32[:, :, :, ::1]))
def cut_crops(image: Pixels, places: Floats, span: float, crops: Floats) -> None:
    """The network's input: squares of `span` box sides, with mean 0 and deviation 1.

    Each value is the sum of two pixels on its cell's diagonal, however large the face is.
    """
    size = crops.shape[2]
    count, step = size * size, _f32(span / size)
    spots, values = np.empty((4, 2 * size), _f32), np.empty(2 * size, np.uint8)
    xs, ys = spots[0], spots[1]
    for face in range(len(places)):
        place, crop = places[face], crops[face, 0]
        xx, xy, yx, yy = place[0] * step, place[1] * step, place[3] * step, place[4] * step
        for row in range(size):
            for tap in range(2):
                u = _f32(0.25 + 0.5 * tap - size / 2)
                v = u + _f32(row)
                x, y = place[2] + xx * u + xy * v, place[5] + yx * u + yy * v
                tap_xs, tap_ys = xs[tap * size :], ys[tap * size :]
                for column in range(size):
                    tap_xs[column] = x + xx * _f32(np.int32(column))
                    tap_ys[column] = y + yx * _f32(np.int32(column))
            _read_pixels(image, place, 0, spots, 2 * size, values)
            for column in range(size):
                crop[row, column] = _f32(values[column]) + _f32(values[_index(size + column)])
        sums = squares = splat(0)
        for first in range(0, count, LANES):
            pixels = load(crop, first)
            sums, squares = sums + pixels, squares + pixels * pixels
        mean = total(sums) / count
        gain = 1 / math.sqrt(max(total(squares) / count - mean * mean, 0.0) + 4 * NOISE_VARIANCE)
        for first in range(0, count, LANES):
            store(crop, first, (load(crop, first) - splat(mean)) * splat(gain))

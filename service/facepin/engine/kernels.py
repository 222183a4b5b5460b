"""The compiled cascade: sample pixels, walk trees, add leaves. The trainer runs these too.

They share one file because numba's cache does not notice a change in another.
A face's `place` is 10 floats: the 2x3 matrix from box units to pixels, then the window
(x1, y1, x2, y2) outside which no pixel is read.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from facepin.arrays import Array, Floats, Pixels
from facepin.engine.compiler import compiled, inlined, subroutine
from facepin.engine.lanes import (
    LANES,
    byte_at,
    load,
    prefetch,
    splat,
    square_root,
    store,
    store_addresses,
    total,
    where_above,
)
from facepin.engine.packing import CACHE_LINE, STAGE_ENTRY, Packed
from facepin.model.arrays import EVIDENCE, JUDGE_OUTPUTS, Convention

PLACE_SIZE = 10
MAX_BOX_SIDE = 1e9
CONTRAST = 40.0  # grey levels for one standard deviation of a normalised group
LOCAL_CONTRAST = 0.8  # the weight of a group's own variance, against the whole face's
NOISE_VARIANCE = 4.0
_SMALL_FACE = 128  # pixels from the centre to the edge
_TREES_ABREAST = 64
_ROWS_AHEAD = 4  # of a crop: their pixels are fetched from memory while this row is read

_DLIB, _OPENCV = int(Convention.DLIB), int(Convention.OPENCV)
_f32, _index = np.float32, np.uint64  # unsigned indices skip numba's test for negative ones

RAMP = np.arange(LANES, dtype=np.float32)

_IMAGE = types.Array(types.uint8, 3, "A", readonly=True)
_F1, _F2, _F3 = (types.Array(types.float32, dims, "C") for dims in (1, 2, 3))
_BYTES = types.uint8[:, ::1]
# A Packed is passed as a plain tuple, whose type numba recognises a microsecond sooner.
_PACKED = types.Tuple(
    (
        *(from_dtype(STAGE_ENTRY)[::1], types.uint16[::1], _F2, types.int16[::1], types.int8[::1]),
        *(_F1, _F2, _F2, _F1, types.int64, types.int64),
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


@inlined
def clamp_lanes(values: Any, low: Any, high: Any) -> Any:
    values = where_above(values, low, values, low)
    return where_above(high, values, values, high)


@inlined
def _window(image: Pixels, place: Floats) -> Any:
    last_x, last_y, zero = _f32(image.shape[1] - 1), _f32(image.shape[0] - 1), _f32(0)
    left, right = _clamp(place[6], zero, last_x), _clamp(place[8], zero, last_x)
    top, bottom = _clamp(place[7], zero, last_y), _clamp(place[9], zero, last_y)
    return splat(left), splat(top), splat(right), splat(bottom)


@inlined
def _prefetch_face(image: Pixels, place: Floats) -> None:
    """Nearly every cache line of a small face is about to be read: ask for all of them at once."""
    half = (abs(place[0]) + abs(place[1])) * _f32(0.6)
    if not (0 < image.strides[1] <= 4 and half < _SMALL_FACE):
        return
    last_x, last_y, zero = _f32(image.shape[1] - 1), _f32(image.shape[0] - 1), _f32(0)
    left, right = (
        int(_clamp(place[2] - half, zero, last_x)),
        int(_clamp(place[2] + half, zero, last_x)),
    )
    top, bottom = (
        int(_clamp(place[5] - half, zero, last_y)),
        int(_clamp(place[5] + half, zero, last_y)),
    )
    for row in range(top, bottom):
        first = row * image.strides[0] + left * image.strides[1]
        for along in range(0, (right - left) * image.strides[1] + CACHE_LINE // 2, CACHE_LINE):
            prefetch(image, first + along)


@inlined
def _aim(image: Pixels, window: Any, xs: Any, ys: Any, addresses: Array, first: int) -> None:
    """Notes the addresses of 16 pixels, rounded down and moved into the window."""
    left, top, right, bottom = window
    xs, ys = clamp_lanes(xs, left, right), clamp_lanes(ys, top, bottom)
    store_addresses(addresses, first, image, xs, ys)


@subroutine
def _read_grey(
    image: Pixels, addresses: Array, count: int, convention: int, values: Pixels
) -> None:
    """`count` fills whole vectors; `values` has room for three times as many."""
    if image.shape[2] == 1:
        for spot in range(_index(count)):
            values[spot] = byte_at(image, addresses[spot])
        return
    channel, plane = image.strides[2], _index(count)
    for spot in range(plane):
        address = addresses[spot]
        values[spot] = byte_at(image, address)
        values[spot + plane] = byte_at(image, address + channel)
        values[spot + plane + plane] = byte_at(image, address + 2 * channel)
    # In 65536ths, exact as floats: dlib's mean, rounded down, or OpenCV's luma.
    weights = (21846, 21846, 21846, 0) if convention == _DLIB else (19596, 38470, 7470, 32768)
    for first in range(0, count, LANES):
        grey = splat(weights[3])
        for colour in range(3):
            grey += load(values, first + colour * count) * splat(weights[colour])
        store(values, first, grey * splat(1 / 65536))


@inlined
def _sample(
    image: Pixels, place: Floats, model: Packed, stage: Any, shape: Floats, turn: Any, work: Any
) -> None:
    """Reads the stage's probes, their offsets turned and scaled with the shape."""
    addresses, values, spots = work.addresses, work.values, work.spots
    a, b = turn
    xx, xy = splat(place[0] * a + place[1] * b), splat(place[1] * a - place[0] * b)
    yx, yy = splat(place[3] * a + place[4] * b), splat(place[4] * a - place[3] * b)
    rounding = _f32(0 if model.convention == _OPENCV else 0.5)
    count, window = -(-stage.probes // LANES) * LANES, _window(image, place)
    to_xx, to_xy, to_x = splat(place[0]), splat(place[1]), splat(place[2] + rounding)
    to_yx, to_yy, to_y = splat(place[3]), splat(place[4]), splat(place[5] + rounding)
    if not stage.anchors_in_runs:
        for probe in range(_index(count)):
            anchor = model.anchors[_index(stage.first_probe) + probe]
            spots[0, probe], spots[1, probe] = shape[anchor, 0], shape[anchor, 1]
    for first in range(0, count, LANES):
        at = stage.first_probe + first
        if stage.anchors_in_runs:
            anchor = model.anchors[_index(at)]
            us, vs = splat(shape[anchor, 0]), splat(shape[anchor, 1])
        else:
            us, vs = load(spots, first), load(spots, spots.shape[1] + first)
        dxs, dys = load(model.offsets, at), load(model.offsets, model.offsets.shape[1] + at)
        xs = (to_xx * us + to_xy * vs + to_x) + (xx * dxs + xy * dys)
        ys = (to_yx * us + to_yy * vs + to_y) + (yx * dxs + yy * dys)
        _aim(image, window, xs, ys, addresses, first)
        if model.convention == _DLIB:
            store(spots, first, xs)
            store(spots, spots.shape[1] + first, ys)
    _read_grey(image, addresses, count, model.convention, values)
    if model.convention == _DLIB:
        height, width = _f32(image.shape[0]), _f32(image.shape[1])
        for probe in range(_index(count)):
            x, y = spots[0, probe], spots[1, probe]
            values[probe] *= (x >= 0) & (y >= 0) & (x < width) & (y < height)


@inlined
def _normalise(values: Pixels, count: int, group: int, moments: Floats) -> None:
    """Give each group of probes the same brightness and nearly the same contrast."""
    groups, share, gains = count // group, _f32(1 / group), moments.shape[1]
    face_variance = _f32(0)
    for index in range(groups):
        sums = squares = splat(0)
        for step in range(0, group, LANES):
            pixels = load(values, index * group + step)
            sums, squares = sums + pixels, squares + pixels * pixels
        mean = total(sums) * share
        variance = total(squares) * share - mean * mean
        moments[0, _index(index)], moments[1, _index(index)] = mean, variance
        face_variance += variance
    floor = splat((1 - LOCAL_CONTRAST) * face_variance / groups + NOISE_VARIANCE)
    for first in range(gains, gains + groups, LANES):
        spreads = square_root(splat(LOCAL_CONTRAST) * load(moments, first) + floor)
        store(moments, first, splat(CONTRAST) / spreads)
    for index in range(groups):
        mean, gain = splat(moments[0, _index(index)]), splat(moments[1, _index(index)])
        for step in range(0, group, LANES):
            level = (load(values, index * group + step) - mean) * gain + splat(128)
            store(values, index * group + step, clamp_lanes(level, splat(0), splat(255)))


@inlined
def child(nodes: Array, node: Any, values: Pixels, first_value: Any) -> Any:
    """One step down in a heap of nodes (see packing.py), with no branch to mispredict."""
    at = _index(3) * node
    a = np.int32(values[first_value + np.uint16(nodes[at])])
    b = np.int32(values[first_value + np.uint16(nodes[at + _index(1)])])
    return node + node + _index(a - b > nodes[at + _index(2)])


@subroutine
def _walk_trees(
    nodes: Array, leaves: Array, trees: int, depth: int, width: int, values: Pixels, rows: Array
) -> None:
    """Level by level, so that the trees' loads overlap. Notes where each tree's leaf begins."""
    zero, first_leaf = _index(0), _index(trees << depth)
    for first in range(0, trees, _TREES_ABREAST):
        abreast = range(_index(first), _index(min(first + _TREES_ABREAST, trees)))
        for tree in abreast:
            rows[tree] = child(nodes, _index(trees) + tree, values, zero)
        for _ in range(depth - 1):
            for tree in abreast:
                rows[tree] = child(nodes, rows[tree], values, zero)
        # Leaves are rarely in the cache: fetch them while the next trees are walked.
        for tree in abreast:
            rows[tree] = (rows[tree] - first_leaf) * _index(width)
            prefetch(leaves, rows[tree])
        for line in range(CACHE_LINE, width + CACHE_LINE // 2, CACHE_LINE):
            for tree in abreast:
                prefetch(leaves, rows[tree] + _index(min(line, width - 1)))


@inlined
def _add_leaves(model: Packed, stage: Any, rows: Array, sums: Floats, outputs: Floats) -> None:
    leaves, basis, width = model.leaves[stage.first_leaf :], model.basis, stage.width
    for column in range(0, width, 2 * LANES):
        low = high = splat(0)
        for tree in range(stage.trees):
            row = np.int64(rows[_index(tree)])
            factor = splat(leaves[_index(row + width - 1)])
            low += load(leaves, row + column) * factor
            high += load(leaves, row + column + LANES) * factor
        store(sums, column, low)
        store(sums, column + LANES, high)
    sums[width - 1] = 1
    for column in range(0, stage.outputs, LANES):
        even = odd = splat(0)
        for component in range(0, width, 2):
            at = stage.first_basis + column * width + component * LANES
            even += load(basis, at) * splat(sums[_index(component)])
            odd += load(basis, at + LANES) * splat(sums[_index(component + 1)])
        store(outputs, column, even + odd)


@compiled()
def _workspace(model: Packed) -> Any:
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
    image: Pixels, place: Floats, model: Packed, index: int, shape: Floats, work: Any
) -> tuple[Any, Any]:
    """Leaves the stage's pixels, leaves and outputs in the workspace; returns the similarity."""
    values, rows = work.values, work.rows
    stage = model.table[index]
    a, b = _similarity(model.mean_shape, shape, model.convention)
    _sample(image, place, model, stage, shape, (a, b), work)
    # The usual sizes are spelt out, so that the compiler unrolls their loops.
    if stage.contrast_group == 16:
        _normalise(values, stage.probes, 16, work.spots)
    elif stage.contrast_group == 32:
        _normalise(values, stage.probes, 32, work.spots)
    elif stage.contrast_group:
        _normalise(values, stage.probes, stage.contrast_group, work.spots)
    nodes, leaves = model.nodes[stage.first_node :], model.leaves[stage.first_leaf :]
    _walk_trees(nodes, leaves, stage.trees, stage.depth, stage.width, values, rows)
    _add_leaves(model, stage, rows, work.sums, work.outputs)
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
    packed: Any,
    stage_count: int,
    judged: bool,
    start_shapes: Floats,
    landmarks: Floats,
    verdicts: Floats,
) -> None:
    """Fits each face from its start shape (or from the only one) and writes it in pixels.

    If `judged`, the stage after the last fills `verdicts` with the evidence and then the score.
    """
    model = Packed(*packed)
    workspace = _workspace(model)
    outputs = workspace.outputs
    points = len(model.mean_shape)
    tries, shape = np.empty((len(model.starts), points, 2), _f32), np.empty((points, 2), _f32)
    apart = min(model.start_stages, stage_count)
    for face in range(len(places)):
        place, start = places[face], start_shapes[min(face, len(start_shapes) - 1)]
        _prefetch_face(image, place)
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
    packed: Any,
    index: int,
    shapes: Floats,
    pixels: Pixels,
    leaves: Pixels,
    outputs: Floats,
) -> None:
    """What one stage sees, reaches and says at each of `shapes`, which are in box units."""
    model = Packed(*packed)
    workspace = _workspace(model)
    values, rows, said = workspace.values, workspace.rows, workspace.outputs
    stage = model.table[index]
    for face in range(len(places)):
        _run_stage(image, places[face], model, index, shapes[face], workspace)
        for probe in range(stage.probes):
            pixels[face, probe] = values[probe]
        for tree in range(stage.trees):
            leaves[face, tree] = np.int64(rows[tree]) // stage.width % (1 << stage.depth)
        for output in range(outputs.shape[1]):
            outputs[face, output] = said[output]


@compiled((_IMAGE, _F2, types.float32, types.float32[:, :, :, ::1]))
def cut_crops(image: Pixels, places: Floats, span: float, crops: Floats) -> None:
    """The network's input: squares of `span` box sides, with mean 0 and deviation 1.

    Each value is the sum of two pixels on its cell's diagonal, however large the face is.
    """
    size = crops.shape[2]
    count, step = size * size, _f32(span / size)
    addresses, values = np.empty(2 * size, np.int64), np.empty(6 * size, np.uint8)
    ramp = load(RAMP, 0)
    for face in range(len(places)):
        place, window = places[face], _window(image, places[face])
        xx, xy, yx, yy = place[0] * step, place[1] * step, place[3] * step, place[4] * step
        ahead = int(yy * _ROWS_AHEAD) * image.strides[0] + int(xy * _ROWS_AHEAD) * image.strides[1]
        sums = squares = splat(0)
        for row in range(size):
            for tap in range(2):
                u = _f32(0.25 + 0.5 * tap - size / 2)
                v = u + _f32(row)
                x = splat(place[2] + _f32(0.5) + xx * u + xy * v)
                y = splat(place[5] + _f32(0.5) + yx * u + yy * v)
                for first in range(0, size, LANES):
                    columns = ramp + splat(first)
                    xs, ys = x + splat(xx) * columns, y + splat(yx) * columns
                    _aim(image, window, xs, ys, addresses, tap * size + first)
            for spot in range(0, 2 * size, 8):
                prefetch(image, addresses[spot] + ahead)
            _read_grey(image, addresses, 2 * size, 0, values)
            for first in range(0, size, LANES):
                pixels = load(values, first) + load(values, size + first)
                sums, squares = sums + pixels, squares + pixels * pixels
                store(crops, face * count + row * size + first, pixels)
        mean = total(sums) / count
        gain = 1 / math.sqrt(max(total(squares) / count - mean * mean, 0.0) + 4 * NOISE_VARIANCE)
        for first in range(face * count, (face + 1) * count, LANES):
            store(crops, first, (load(crops, first) - splat(mean)) * splat(gain))

"""The cascade in plain NumPy, as docs/internals.md describes it."""

import numpy as np

from facepin.engine.onnx import graph_of, open_session
from facepin.model.arrays import Convention


class TooCloseToCall(Exception):
    """A value lies so near a whole number that float32 may round it the other way."""


def _floor(values, free):
    if (free & (abs(values - np.rint(values)) < 2e-4)).any():
        raise TooCloseToCall
    return np.floor(values).astype(int)


def _complex(pairs):
    return pairs[..., 0].astype(float) + 1j * pairs[..., 1]


def _similarity(mean, shape, convention):
    mean, shape = mean - mean.mean(), shape - shape.mean()
    if np.vdot(mean, mean).real < 1e-9:
        return 1
    turn = np.vdot(mean, shape) / np.vdot(mean, mean)
    if convention == Convention.OPENCV:
        spreads = [np.linalg.norm(points.real - points.imag) for points in (shape, mean)]
        return turn / abs(turn) * spreads[0] / spreads[1]
    return turn


def _grey(image, convention):
    if image.ndim == 2:
        return image.astype(int)
    if convention == Convention.DLIB:
        return image.astype(int).sum(axis=2) // 3
    return (image.astype(int) @ [19596, 38470, 7470] + 32768) >> 16


class Reference:
    def __init__(self, model, image, box):
        self.model, self.grey = model, _grey(image, model.convention)
        corners = np.float32(box).astype(float).reshape(2, 2)
        self.centre, size = corners.mean(axis=0), corners[1] - corners[0]
        stretches = model.convention != Convention.FACEPIN
        self.sides = size if stretches else np.full(2, np.sqrt(size.prod()))
        half = np.maximum(size, self.sides) / 2 + model.reach * self.sides
        self.window = self.centre - half, self.centre + half

    def in_pixels(self, points):
        return np.stack([points.real, points.imag], axis=-1) * self.sides + self.centre

    def pixels(self, stage, shape, turn):
        spots = self.in_pixels(shape[stage.anchors] + turn * _complex(stage.offsets))
        spots += 0 if self.model.convention == Convention.OPENCV else 0.5
        last = np.array(self.grey.shape[::-1]) - 1
        inside = spots.clip(*self.window).clip(0, last)
        columns, rows = _floor(inside, (inside > 0) & (inside < last)).T
        values = self.grey[rows, columns]
        if self.model.convention == Convention.DLIB:
            values = values * ((spots >= 0) & (spots < last + 1)).all(axis=1)
        if not stage.contrast_group:
            return values
        groups = values.reshape(-1, stage.contrast_group)
        own = groups.var(axis=1, keepdims=True)
        spread = np.sqrt(0.8 * own + 0.2 * own.mean() + 4)
        levels = (128 + 40 * (groups - groups.mean(axis=1, keepdims=True)) / spread).clip(0, 255)
        return _floor(levels, (levels > 0) & (levels < 255) & (levels != 128)).reshape(-1)

    def stage(self, stage, shape):
        """The leaves reached, the stage's outputs, and the similarity."""
        turn = _similarity(_complex(self.model.mean_shape), shape, self.model.convention)
        values = self.pixels(stage, shape, turn)
        reached, outputs = [], stage.basis[-1].astype(float)
        for nodes, leaves in zip(stage.nodes, stage.leaves, strict=True):
            node = 0
            while node < len(nodes):
                a, b, threshold = nodes[node]
                node = 2 * node + (2 if values[a] - values[b] > threshold else 1)
            reached.append(node - len(nodes))
            *coefficients, factor = leaves[reached[-1]].astype(float)
            outputs += factor * np.array(coefficients) @ stage.basis[:-1]
        return reached, outputs, turn

    def advance(self, stage, shape):
        _, outputs, turn = self.stage(stage, shape)
        self.last_step = 2 * np.mean(outputs**2)
        turn = 1 if self.model.convention == Convention.DLIB else turn
        return shape + turn * _complex(outputs.reshape(-1, 2))

    def crop(self, size, span):
        """What a network sees."""
        sums = 0
        for tap in (0.25, 0.75):
            steps = (np.arange(size) + tap - size / 2) * span / size
            spots = self.in_pixels(steps + 1j * steps[:, None]) + 0.5
            last = np.array(self.grey.shape[::-1]) - 1
            inside = spots.clip(*self.window).clip(0, last)
            columns, rows = np.moveaxis(_floor(inside, (inside > 0) & (inside < last)), -1, 0)
            sums = sums + self.grey[rows, columns]
        return (sums - sums.mean()) / np.sqrt(sums.var() + 16)

    def predict(self, network):
        """A network's outputs by name, or the mean shape."""
        if network is None:
            return {"shape": self.model.mean_shape}
        crops = self.crop(network.crop.width, network.crop.span).astype(np.float32)[None, None]
        session = open_session(graph_of(network))
        (rows,) = session.run(None, {session.get_inputs()[0].name: crops})
        return {name: rows[0][columns] for name, columns in network.columns.items()}

    def shape(self):
        model, self.last_step = self.model, 0
        self.predicted = self.predict(model.network)
        self.start = _complex(self.predicted["shape"])
        turns, shifts = _complex(model.starts.reshape(-1, 2, 2)).T
        tries = turns[:, None] * self.start + shifts[:, None]
        for stage in model.stages[: model.start_stages]:
            tries = np.array([self.advance(stage, shape) for shape in tries])
        ranked = np.sort(np.stack([tries.real, tries.imag], axis=-1), axis=0)
        shape = _complex((ranked[1:-1] if len(tries) > 2 else ranked).mean(axis=0))
        for stage in model.stages[model.start_stages :]:
            shape = self.advance(stage, shape)
        return shape

    def implied_box(self, shape):
        """The turn and the centre, in box units, of the box that `shape` suggests."""
        mean = _complex(self.model.mean_shape)
        turn = _similarity(mean, shape, Convention.FACEPIN)
        if self.model.scheme is None:
            return turn, shape.mean() - turn * mean.mean()
        direction = turn / abs(turn)
        x, y, side = self.model.tight_box or _tight_box(mean)
        u, v, own_side = _tight_box(shape / direction)
        turn = direction * own_side / side
        return turn, direction * complex(u, v) - turn * complex(x, y)

    def score(self):
        """That of a first fit."""
        model, shape = self.model, self.shape()
        _, outputs, turn = self.stage(model.confidence_head, shape)
        from_mean = np.var(shape - turn * _complex(model.mean_shape)) / abs(turn) ** 2
        squares = np.array([self.last_step, from_mean, np.var(shape - self.start)])
        network = [self.predicted.get(name, 0) for name in ("is_good", "log_error")]
        box_turn, centre = self.implied_box(shape)
        mismatch = min(abs(centre) ** 2 + abs(box_turn - 1) ** 2 / 2, 1)
        features = [
            *outputs,
            *np.log(squares + 1e-7),
            *network,
            mismatch,
            np.log(mismatch + 1e-3),
            1,
        ]
        return 1 / (1 + np.exp(-model.calibration[0] @ features))


def _tight_box(shape):
    width, height = np.ptp(shape.real), np.ptp(shape.imag)
    return shape.real.min() + width / 2, shape.imag.min() + height / 2, np.sqrt(width * height)

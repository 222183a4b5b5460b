"""Synthetic occluders: hands, glasses, face masks, hair, clothes and other objects.

Each kind takes a face's points, as complex pixels, and the grey level of its skin. It returns a
layer, (grey values, opacity), to blend over the square picture.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facepin.geometry import Array, Pixels, as_matrix, as_pairs
from facepin.imaging import read_image
from facepin.schemes import IBUG68
from facepin_trainer.augment.augmenter import Rng

Layer = tuple[Array, Array]
_SUBPIXELS = 4  # The number of fractional bits in the coordinates that OpenCV draws with.
_LONGEST_SCENE_SIDE = 640


class Wig(NamedTuple):
    """The hair in one photo, to paste over other faces."""

    photo: Pixels
    mask: Pixels
    points: Array


class Occluders:
    """`scenes` are photos of anything. `hands` are photos of hands on a plain, pale wall.

    With `aims`, hands and objects are put over those landmarks, and hair and collars are rare.
    """

    def __init__(
        self, side: int, scenes: Sequence[Path], hands: Sequence[Path], wigs: Sequence[Wig],
        aims: slice | None = None,
    ) -> None:  # fmt: skip
        self._side, self._wigs, self._aims = side, list(wigs), aims or slice(None)
        shares = {self._hand: 24, self._glasses: 20, self._mask: 6, self._strands: 10}
        shares |= {self._wig: 20 if wigs else 0, self._hat: 4, self._collar: 8, self._object: 8}
        if aims:
            shares |= {
                self._glasses: 28,
                self._mask: 10,
                self._strands: 5,
                self._collar: 2,
                self._object: 22,
            }
        self._kinds, self._shares = [*shares], np.divide([*shares.values()], sum(shares.values()))
        self._scenes = [_reduced(read_image(path).pixels) for path in scenes]
        self._hands = [_cut_out(read_image(path, colour=True).pixels) for path in hands]

    def scene(self, rng: Rng) -> Array:
        """A square of some scene, enlarged so that it seldom holds a face."""
        scene = self._scenes[rng.integers(len(self._scenes))]
        side = max(int(min(scene.shape) * rng.uniform(0.1, 0.5)), 1)
        top, left = (rng.integers(length - side + 1) for length in scene.shape)
        return cv2.resize(scene[top:, left:][:side, :side], (self._side,) * 2).astype(np.float32)

    def cover(self, rng: Rng, picture: Array, points: Array) -> Array:
        """Blends one occluder into a float picture, and returns how much it hides each point."""
        x, y = as_pairs(points).round().astype(int).clip(0, self._side - 1).T
        skin = float(np.median(picture[y[27:36], x[27:36]]))
        kind = self._kinds[rng.choice(len(self._kinds), p=self._shares)]
        grey, opacity = kind(rng, points, skin)
        picture += (grey - picture) * opacity
        around = cv2.blur(opacity, (5, 5))[y, x]
        return np.asarray(np.interp(around, (0.45, 0.7), (0, 1)))

    def _hand(self, rng: Rng, points: Array, skin: float) -> Layer:
        hand = self._hands[rng.integers(len(self._hands))]
        size = abs(_down(points)) * rng.uniform(3.8, 6) / len(hand)
        turn = size * np.exp(1j * rng.normal(0, 0.8))
        target = rng.choice(points[self._aims]) + _down(points) * complex(
            *rng.normal((0.35, 0), 0.3)
        )
        if rng.random() < (
            0.15 if self._aims.start else 0.45
        ):  # The hand props up the chin or a cheek.
            jaw = rng.choice(points[2:15])
            target = jaw + (jaw - points[30]) * rng.uniform(0, 0.4) + 0.2 * _down(points)
        shift = target - turn * len(hand) * (0.5 + 0.5j)
        matrix = as_matrix(turn, shift).astype(np.float32)
        placed = cv2.warpAffine(hand, matrix, (self._side,) * 2)
        return placed[..., 0] * (skin * rng.uniform(0.7, 1.25)), placed[..., 1]

    def _glasses(self, rng: Rng, points: Array, skin: float) -> Layer:
        """A third have clear lenses, so that a model does not take every frame for occlusion."""
        down, lenses, frame = _down(points), self._blank(), self._blank()
        # Lenses stand off the face, about a third as far as the tip of the nose does.
        forward = 0.3 * (points[30] - points[IBUG68.eyes].mean() - 0.55 * down)
        angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
        power, width, height = rng.uniform((0.55, 0.92, 0.24), (1, 1.2, 0.42))
        xs, ys = (np.sign(wave) * abs(wave) ** power for wave in (np.cos(angles), np.sin(angles)))
        thickness, outlines = int(rng.integers(1, 4)), []
        for outer, inner, ear in ((36, 39, 0), (45, 42, 16)):
            outwards = points[outer] - points[inner]
            centre = points[[outer, inner]].mean() + forward + 0.1 * outwards + 0.22 * height * down
            outline = centre + width * outwards * xs + height * down * ys
            outlines.append(outline)
            cv2.fillPoly(lenses, [_fixed_point(outline)], 255, cv2.LINE_AA, _SUBPIXELS)
            _strokes(frame, [np.append(outline, outline[0])], thickness)
            _strokes(frame, [np.array([outline[-2], points[ear] - 0.1 * down])], thickness)
        _strokes(frame, [np.array([outline[11] for outline in outlines])], thickness)
        tint = rng.uniform(0.78, 1.1) if rng.random() < 0.67 else rng.uniform(0, 0.25)
        glass = self.scene(rng) * rng.random() ** 3 + skin * rng.uniform(0, 0.3)
        rim = rng.choice((20, 20, 90, 200)) * rng.uniform(0.3, 1.2)
        on_frame = _soft(frame)
        opacity = np.maximum(_soft(lenses) * min(tint, 1), on_frame)
        return glass + (rim - glass) * on_frame, opacity

    def _mask(self, rng: Rng, points: Array, skin: float) -> Layer:
        down, shape = _down(points), self._blank()
        top = points[rng.choice((28, 28, 29, 29, 33))]
        edge = np.array([*points[2:15], top, points[33] + 1.15 * (points[30] - points[33])])
        if top == points[33]:  # The mask is worn under the nose.
            edge = edge[1:-1]
        hull = cv2.convexHull(
            _fixed_point(edge.mean() + (edge - edge.mean()) * rng.uniform(0.97, 1.08))
        )
        cv2.fillPoly(shape, [hull], 255, cv2.LINE_AA, _SUBPIXELS)
        _strokes(shape, [points[[0, 2]], points[[16, 14]]], 1)
        rows, columns = np.ogrid[: self._side, : self._side]
        along = (rows + (columns - points[30].real) ** 2 * rng.uniform(0, 0.005)) / abs(down)
        pleats = 1 + rng.uniform(0, 0.15) * np.sin(along * rng.uniform(10, 30), dtype=np.float32)
        cloth = rng.uniform(15, 240) + (self.scene(rng) - 128) * rng.random() ** 3
        return cloth * pleats, _soft(shape)

    def _strands(self, rng: Rng, points: Array, skin: float) -> Layer:
        """Strands of hair that fall from the crown, over the brow or down the cheeks."""
        down, grey, shape = _down(points), self._blank(), self._blank()
        colour = skin * rng.choice((0.15, 0.25, 0.5, 1.1)) * rng.uniform(0.7, 1.3)
        grey[:] = min(colour, 255)
        steps = np.linspace(0, 1, 7)[:, None, None]
        crown = points[27] - down * rng.uniform(1, 1.5) + 1j * down * rng.normal(0, 0.3)
        for _ in range(rng.integers(2, 6)):
            is_fringe = rng.random() < 0.4
            goal = points[rng.integers(17, 27) if is_fringe else rng.choice((2, 3, 4, 12, 13, 14))]
            goal += down * complex(rng.uniform(0, 0.35), rng.normal(0, 0.1))
            bow = (crown + goal) / 2 + (goal - points[30]).real * rng.uniform(0.3, 0.8)
            scatter = rng.normal(0, rng.uniform(0.04, 0.14), (4, 12, 2)) @ (down, 1.2j * down)
            curves = (1 - steps) ** 2 * crown + 2 * steps * (1 - steps) * bow + steps**2 * goal
            for strands in (curves + scatter * (0.7 + 0.3 * steps)).transpose(1, 2, 0):
                _strokes(shape, strands, 2, line=cv2.LINE_8)
                _strokes(grey, strands, 1, min(colour * rng.uniform(0.5, 1.7), 255), cv2.LINE_8)
        return cv2.blur(grey, (2, 2)).astype(np.float32), _soft(cv2.blur(shape, (3, 3)))

    def _wig(self, rng: Rng, points: Array, skin: float) -> Layer:
        """Another photo's hair, a little too small and off centre so that it covers the face."""
        wig = self._wigs[rng.integers(len(self._wigs))]
        turn = _down(points) / _down(wig.points) * rng.uniform(0.85, 1.05)
        middle = points.mean() + _down(points) * complex(*rng.normal((0.08, 0), (0.1, 0.18)))
        matrix = as_matrix(turn, middle - turn * wig.points.mean()).astype(np.float32)
        grey, mask = (
            cv2.warpAffine(part, matrix, (self._side,) * 2, borderMode=cv2.BORDER_REPLICATE)
            for part in (wig.photo, wig.mask)
        )
        return grey * np.float32(rng.uniform(0.7, 1.3)), ((mask - np.float32(90)) / 110).clip(0, 1)

    def _collar(self, rng: Rng, points: Array, skin: float) -> Layer:
        """A blob over the jaw line, like a collar, a scarf or a shoulder."""
        jaw = rng.choice(points[4:13])
        outwards = (jaw - points[30]) / abs(jaw - points[30]) * abs(_down(points))
        centre = jaw + outwards * rng.uniform(0.55, 0.95)
        return self._blob(rng, centre, outwards, 1j * outwards * rng.uniform(1, 2.5))

    def _hat(self, rng: Rng, points: Array, skin: float) -> Layer:
        down = _down(points)
        centre = points[27] + down * complex(rng.uniform(-1.35, -0.85), rng.normal(0, 0.15))
        return self._blob(rng, centre, down, 1j * down * rng.uniform(1.4, 2.2))

    def _object(self, rng: Rng, points: Array, skin: float) -> Layer:
        axis = _down(points) * np.exp(2j * np.pi * rng.random())
        length, width = rng.uniform((0.4, 0.12), (1.3, 0.6))
        return self._blob(
            rng,
            rng.choice(points[self._aims]) + 0.6 * length * axis,
            axis * length,
            1j * axis * width,
        )

    def _blob(self, rng: Rng, centre: complex, first_axis: complex, second_axis: complex) -> Layer:
        angles = np.linspace(0, 2 * np.pi, rng.choice((5, 8, 24)), endpoint=False) + rng.random()
        outline = centre + first_axis * np.cos(angles) + second_axis * np.sin(angles)
        shape = self._blank()
        cv2.fillPoly(shape, [_fixed_point(outline)], 255, cv2.LINE_AA, _SUBPIXELS)
        contrast = rng.random()
        return self.scene(rng) * contrast + rng.uniform(0, 220) * (1 - contrast), _soft(shape)

    def _blank(self) -> Array:
        return np.zeros((self._side, self._side), np.uint8)


def _down(points: Array) -> complex:
    """The vector from the eyes to the mouth. It is the unit of length, as yaw keeps it fixed."""
    return complex(points[list(IBUG68.mouth_corners)].mean() - points[IBUG68.eyes].mean())


def _fixed_point(points: Array) -> Array:
    return np.asarray(as_pairs(points) * 2**_SUBPIXELS, np.int32)


def _strokes(
    canvas: Array,
    curves: Sequence[Array] | Array,
    width: int,
    grey: float = 255,
    line: int = cv2.LINE_AA,
) -> None:
    cv2.polylines(
        canvas, list(_fixed_point(np.asarray(curves))), False, grey, width, line, _SUBPIXELS
    )


def _soft(shape: Array) -> Array:
    return cv2.GaussianBlur(shape, (3, 3), 0.7) * np.float32(1 / 255)


def _reduced(scene: Array) -> Array:
    scale = min(_LONGEST_SCENE_SIDE / max(scene.shape), 1)
    return cv2.resize(scene, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _cut_out(photo: Array) -> Array:
    """Segments a hand. Returns (100, 100, 2): its grey divided by its mean, and its opacity."""
    photo = cv2.resize(photo, (100, 100))
    grey, redness, _ = cv2.split(cv2.cvtColor(photo, cv2.COLOR_RGB2YCrCb))
    # The hand is redder than the wall behind it, so a threshold on redness separates them.
    is_skin = cv2.threshold(redness, 0, 1, cv2.THRESH_OTSU)[1].astype(np.float32)
    opacity = (2 * cv2.GaussianBlur(is_skin, (3, 3), 0.8) - 1).clip(0)
    mean = max(float((grey * opacity).sum() / max(opacity.sum(), 1)), 1)
    return np.dstack([grey / np.float32(mean), opacity])

"""Varied views of the cache's crops, with labels that follow exactly."""

from dataclasses import dataclass

import numpy as np

from facepin.geometry import Array, Floats, Pixels, as_pairs
from facepin_trainer.augment import render
from facepin_trainer.augment.crop_cache import CropCache, extent_of
from facepin_trainer.augment.shape_space import learn_shape_space
from facepin_trainer.settings import Settings

Rng = np.random.Generator

_WARP_SOFTNESS = 0.12  # in box sides
_STRETCH = 0.07  # deviation of the log aspect ratio, for a deformation of 1
_RAREST = 3.0  # so that a wrong label is not drawn without limit
_NOISE_POOL = 1 << 16
_MOUTH = 0.22j  # below the middle of a face, in box sides


@dataclass(frozen=True, eq=False)
class Views:
    """Positions are complex pixels of `image`."""

    image: Pixels
    """The views one below another, (views x size, size, 1)."""
    centres: Array
    """Of each view's own box."""
    side: float
    points: Array
    """(views, points), NaN where missing."""
    filled: Array
    hidden: Floats
    """(views, points): the probability that a point cannot be seen; NaN if unknown."""
    is_blank: Array
    """Whether a view is covered all over, and so shows no object."""


class Augmenter:
    """Draws views of one cache. Threads may share it."""

    def __init__(
        self, cache: CropCache, mirror_order: Array | None, settings: Settings, margin: float = 0
    ) -> None:
        self.cache, self.settings = cache, settings
        self.mirror_order = mirror_order if settings.mirror else None
        self.space = learn_shape_space(cache.shapes, self.mirror_order)
        weights = np.minimum(self.space.rarity, _RAREST) ** settings.rare_shapes
        weights = np.where(cache.is_synthetic, 1, weights) * cache.emphasis
        self._shares = np.cumsum(weights) / weights.sum()
        pixels = 2 * (extent_of(self.space.filled) + margin) * settings.resolution
        self.size = int(-(-pixels // render.CELL)) * render.CELL
        steps = np.arange(0, self.size + 1, render.CELL)
        self._nodes = steps + 1j * steps[:, None]
        self._middle = (self.size - 1) / 2 * (1 + 1j)
        noise = np.random.default_rng(0).standard_normal(_NOISE_POOL + self.size**2)
        self._noise = noise.astype(np.float32)

    def schedule(self, rng: Rng, count: int) -> tuple[Array, Array]:
        """Which image each of `count` views shows, and whether mirrored; as even as can be."""
        order = rng.permutation(count)
        return self._views_at((order + rng.random()) / count, order + rng.integers(2))

    def pick(self, rng: Rng, count: int) -> tuple[Array, Array]:
        """The same at random, for far fewer views than there are images."""
        return self._views_at(rng.random(count), rng.integers(2, size=count))

    def _views_at(self, marks: Array, parities: Array) -> tuple[Array, Array]:
        images = np.searchsorted(self._shares[:-1], marks)
        return images, (parities % 2 == 1) & (self.mirror_order is not None)

    def draw(
        self,
        rng: Rng,
        images: Array,
        mirror: Array,
        degrees: Array | None = None,
        blank: Array | None = None,
    ) -> Views:
        """Views of `images`, turned by `degrees`. Those marked `blank` are covered all over."""
        settings, count, side = self.settings, len(images), self.settings.resolution
        if degrees is None:
            degrees = rng.normal(0, settings.rotation, count)
        # The rigid part of the map from box units to the view is z -> p z + q conj(z).
        turn = side * np.exp(1j * np.radians(degrees))
        squeeze = turn * rng.normal(0, _STRETCH * settings.deformation / 2, count)
        p = np.where(mirror, -squeeze, turn)[:, None]
        q = np.where(mirror, -turn, squeeze)[:, None]

        source = self.space.filled[images]
        amounts: Array = rng.normal(0, settings.deformation, (count, len(self.space.modes)))
        amounts[self.cache.is_synthetic[images]] = 0
        target = source + amounts @ self.space.modes * self.space.turns[images, None]
        in_view = (
            (p * shape + q * shape.conj() + self._middle).astype(np.complex64)
            for shape in (source, target)
        )
        source, target = in_view
        offsets, landed = np.zeros((count, *self._nodes.shape), np.complex64), source.copy()
        if amounts.any():
            render.warp(source, target, _WARP_SOFTNESS * side, offsets, landed)
        seen = (self._nodes + offsets - self._middle).reshape(count, -1)
        in_units = (p.conj() * seen - q * seen.conj()) / (abs(p) ** 2 - abs(q) ** 2)

        qualities = self.cache.crops.shape[1]
        degraded = rng.random(count) < settings.low_quality
        quality = np.where(degraded, rng.integers(1, max(qualities, 2), count), 0) % qualities
        crops = self.cache.crops[images, quality]
        in_crop = in_units * crops["side"][:, None] + (crops["x"] + 1j * crops["y"])[:, None]
        in_crop = in_crop.reshape(offsets.shape)
        gains = self._shading(rng, count)
        grids = np.stack([in_crop.real, in_crop.imag, gains], axis=2).astype(np.float32)
        textures = self.cache.crops[rng.integers(len(self.cache.crops), size=count), 0]
        looks = self._looks(rng, crops, textures)
        covered = self._occlude(rng, looks, landed, turn, blank)
        hidden = np.where(covered, np.float32(1), self.cache.hidden[images])
        image = np.empty((count, self.size, self.size), np.uint8)
        render.render(self.cache.pixels, crops, textures, grids, looks, self._noise, image)

        missing = np.isnan(self.cache.shapes[images])
        if self.mirror_order is not None:
            for by_point in (landed, missing, hidden):
                by_point[mirror] = by_point[mirror][:, self.mirror_order]
        tops = 1j * self.size * np.arange(count)
        filled = landed + tops[:, None]
        return Views(
            image.reshape(-1, self.size, 1),
            self._middle + tops,
            side,
            np.where(missing, complex(np.nan, np.nan), filled),
            filled,
            hidden,
            (hidden == 1).all(axis=1),
        )

    def _shading(self, rng: Rng, count: int) -> Array:
        """Gains at the grid's nodes: exposure, light from one side, and blotches of shadow."""
        strength = self.settings.lighting * rng.random((count, 1, 1))
        light = rng.normal(0, 0.5, (count, 1, 1)) * np.exp(2j * np.pi * rng.random((count, 1, 1)))
        slope = ((self._nodes - self._middle) * light).real / self.settings.resolution
        blotches = 0.2 * strength * rng.standard_normal((count, *self._nodes.shape))
        exposure = rng.uniform(-1.2, 0.3, (count, 1, 1))
        return np.asarray(np.exp(strength * (exposure + 2 * slope + blotches)))

    def _looks(self, rng: Rng, crops: Array, textures: Array) -> Array:
        count, lighting = len(crops), self.settings.lighting
        looks = np.zeros(count, render.LOOK)
        looks["curve"] = rng.uniform(-0.5, 0.5, count) * lighting
        looks["noise"] = 5 * lighting * rng.random(count) ** 3
        looks["first_noise"] = rng.integers(_NOISE_POOL, size=count)
        last = np.stack([crops["width"], crops["height"]], axis=1) - 1
        looks["bounds"][:, 2:] = last
        if self.settings.occlusion:
            # Tight crops would otherwise teach where the object ends by where the picture does.
            looks["border"] = rng.integers(3, size=count)
            inset = rng.uniform(-0.08, 0.08, (count, 4)).clip(0) * np.tile(last, 2)
            looks["bounds"] += inset * (1, 1, -1, -1)
        # A random part of another image, enlarged so that it shows no whole object.
        scale = rng.uniform(0.1, 0.6, count) * last.min(axis=1).clip(1) / self.size
        room = (
            np.stack([textures["width"], textures["height"]], axis=1) - scale[:, None] * self.size
        )
        contrast = rng.uniform(-0.1, 1.1, count).clip(0, 1)
        brightness = rng.uniform(0, 255, count) * (1 - contrast)
        corner = rng.random((count, 2)) * room.clip(0)
        looks["texture"] = np.column_stack([corner, scale, contrast, brightness])
        return looks

    def _occlude(
        self, rng: Rng, looks: Array, points: Array, turn: Array, blank: Array | None
    ) -> Array:
        """Lays a blob such as a hand over some views, or a mask over their lower half."""
        count, side = len(points), self.settings.resolution
        near = points[np.arange(count), rng.integers(points.shape[1], size=count)]
        centre = near + side * 0.12 * (rng.standard_normal(count) + 1j * rng.standard_normal(count))
        axis = np.exp(2j * np.pi * rng.random(count))
        radii = side * rng.uniform((0.05, 0.12), (0.25, 0.45), (count, 2))
        masked = rng.random(count) < 0.12
        centre = np.where(masked, points.mean(axis=1) + turn * _MOUTH, centre)
        axis = np.where(masked, abs(turn) / turn, axis)
        radii[masked] = side * rng.uniform((0.3, 0.2), (0.48, 0.32), (masked.sum(), 2))
        origin = -centre * axis
        across = np.stack([axis.real, -axis.imag, origin.real], axis=1) / radii[:, :1]
        down = np.stack([axis.imag, axis.real, origin.imag], axis=1) / radii[:, 1:]
        looks["cover"] = np.hstack([across, down])
        looks["cover"][rng.random(count) >= self.settings.occlusion] = 0, 0, 2, 0, 0, 2
        if blank is not None:
            looks["cover"][blank] = 0
        looks["squareness"] = rng.uniform(0, 0.8, count)
        frames = looks["cover"].reshape(count, 2, 3)
        placed: Floats = as_pairs(points) @ frames[:, :, :2].swapaxes(1, 2) + frames[:, None, :, 2]
        us, vs = np.minimum(placed**2, 1.1).transpose(2, 0, 1)
        return np.asarray(us + vs - looks["squareness"][:, None] * us * vs < 1)

"""Ways to spoil an ID photo, for measuring `quality.problems`.

The regressor behind it learnt from grey photos, spoiled with OpenCV's filters and with tone curves.
So that this is a fair test, these share no code with that: they work in colour, with Pillow, and
where it matters in linear light. Sizes are in eye distances.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter

from facepin.geometry import Array

Photo = Image.Image


class Sitting:
    """A good photo with its landmarks, and the random numbers to spoil it with."""

    def __init__(self, photo: Photo, points: Array, seed: int) -> None:
        self.photo, self.points, self.random = photo, points, np.random.default_rng(seed)
        self.eyes = points[36:42].mean(axis=0), points[42:48].mean(axis=0)
        self.unit = float(np.linalg.norm(self.eyes[1] - self.eyes[0]))

    def between(self, low: float, high: float) -> float:
        return float(self.random.uniform(low, high))

    def light(self) -> Array:
        return ((np.arange(256, dtype=np.float32) / 255) ** 2.2)[np.asarray(self.photo)]

    def resized(self, eye_distance: float, method: Image.Resampling) -> Photo:
        size = np.multiply(self.photo.size, eye_distance / self.unit).round().astype(int)
        return self.photo.resize(tuple(size), method)


def _developed(light: Array) -> Photo:
    return Image.fromarray((255 * light.clip(0, 1) ** (1 / 2.2)).round().astype(np.uint8))


def _out_of_focus(one: Sitting) -> Photo:
    return one.photo.filter(ImageFilter.BoxBlur(one.unit * one.between(0.045, 0.08)))


def _moving(one: Sitting) -> Photo:
    """The mean of the frames of a camera that speeds up during the exposure."""
    path = np.linspace(0.3, 1, 16) ** 2 * one.unit * one.between(0.13, 0.22)
    path, light = path * np.exp(1j * one.between(0, np.pi)), one.light()
    return _developed(
        sum(np.roll(light, (round(z.imag), round(z.real)), (0, 1)) for z in path) / 16
    )


def _blurred_and_grainy(one: Sitting) -> Photo:
    pixels = np.asarray(_out_of_focus(one))
    grain = one.random.uniform(-1, 1, pixels.shape) * one.between(10, 30)
    return Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))


def _blurred_and_sharpened(one: Sitting) -> Photo:
    return _out_of_focus(one).filter(ImageFilter.UnsharpMask(one.between(1, 3), 200, 0))


def _blurred_and_compressed(one: Sitting) -> Photo:
    _out_of_focus(one).save(file := io.BytesIO(), "JPEG", quality=round(one.between(8, 20)))
    return Image.open(file)


def _pixelated(one: Sitting) -> Photo:
    small = one.resized(one.between(8, 15), Image.Resampling.HAMMING)
    return small.resize(one.photo.size, Image.Resampling.NEAREST)


def _enlarged(one: Sitting) -> Photo:
    small = one.resized(one.between(10, 17), Image.Resampling.LANCZOS)
    return small.resize(one.photo.size, Image.Resampling.LANCZOS)


def _few_photons(one: Sitting) -> Photo:
    photons = one.between(20, 45)
    return _developed(one.random.poisson(one.light() * photons) / photons)


def _hazy(one: Sitting) -> Photo:
    """Light that falls into the lens, as when the sitter has a window behind them."""
    veil = np.array([1, 0.96, 0.88], np.float32) * one.between(0.25, 0.5)
    return _developed(one.light() * (1 - veil) + veil)


def _half_in_shadow(one: Sitting) -> Photo:
    middle, side = one.points[27:31, 0].mean(), one.random.integers(2) * one.photo.width
    mask = Image.new("L", one.photo.size, 255)
    corners = min(middle, side), 0, max(middle, side), one.photo.height
    ImageDraw.Draw(mask).rectangle(corners, round(255 * one.between(0.25, 0.42)))
    mask = mask.filter(ImageFilter.BoxBlur(one.unit * 0.15))
    return ImageChops.multiply(one.photo, mask.convert("RGB"))


def _cut(one: Sitting) -> Photo:
    return one.photo.crop((0, 0, one.photo.width, one.points[8, 1] - one.unit * 0.3))


def _tilted(one: Sitting) -> Photo:
    angle = one.between(18, 30) * one.random.choice([-1, 1])
    return one.photo.rotate(angle, Image.Resampling.BICUBIC, center=tuple(one.points[30]))


def _in_sunglasses(one: Sitting) -> Photo:
    draw = ImageDraw.Draw(photo := one.photo.copy())
    colour, half = tuple(one.random.integers(5, 40, 3)), np.array([0.42, 0.3]) * one.unit
    draw.line([tuple(eye) for eye in one.eyes], colour, round(one.unit / 15))
    for eye in one.eyes:
        draw.rounded_rectangle([*(eye - half), *(eye + half)], one.unit / 4, colour)
    return photo


def _masked(one: Sitting) -> Photo:
    outline = [tuple(point) for point in one.points[[*range(2, 15), 29]]]
    ImageDraw.Draw(photo := one.photo.copy()).polygon(
        outline, tuple(one.random.integers(256, size=3))
    )
    return photo


SPOILERS: dict[str, tuple[str, Callable[[Sitting], Photo]]] = {
    "Out of focus": ("blurred", _out_of_focus),
    "Motion blur": ("blurred", _moving),
    "Blurred, then grainy": ("blurred", _blurred_and_grainy),
    "Blurred, then sharpened": ("blurred", _blurred_and_sharpened),
    "Blurred, then compressed": ("blurred", _blurred_and_compressed),
    "Pixelated": ("blurred", _pixelated),
    "Enlarged": ("blurred", _enlarged),
    "Shot noise": ("noisy", _few_photons),
    "4 to 6 stops under": (
        "too_dark",
        lambda one: _developed(one.light() / 2 ** one.between(4, 6)),
    ),
    "Pixels times 2.5": ("too_bright", lambda one: ImageEnhance.Brightness(one.photo).enhance(2.5)),
    "Washed out by haze": ("too_bright", _hazy),
    "Half in shadow": ("uneven_light", _half_in_shadow),
    "Shrunk": ("too_small", lambda one: one.resized(one.between(25, 55), Image.Resampling.BOX)),
    "Chin cut off": ("cut_off", _cut),
    "Tilted": ("turned", _tilted),
    "Drawn sunglasses": ("eyes_covered", _in_sunglasses),
    "Drawn mask": ("mouth_covered", _masked),
}
"""Each way to spoil a photo, with the problem that should be named."""

"""Spoils a photo at random, in the order of a camera and an editor, and says by how much."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from facepin.geometry import Array, Floats, Pixels

_LEVELS = np.arange(256.0)
_LUMA = np.array([0.299, 0.587, 0.114])
_SKIN_TINT = np.array([0.27, -0.07, -0.23])  # How far skin's channels lie from its grey level.


class Damage(NamedTuple):
    blur: float
    """The added blur's standard deviation in its worst direction, in eye distances."""
    noise: float
    """The standard deviation of the grain and the JPEG errors, in grey levels."""
    gain: float
    """The face's mean grey level, over what it was."""
    glare: float
    """The share of the face's contrast that was lost to clipping or haze."""


def spoil(photo: Pixels, points: Array, random: Generator) -> tuple[Pixels, Damage]:
    """A spoiled copy of a grey `photo` of the face at `points`."""
    eye_distance = float(np.linalg.norm(points[36:42].mean(0) - points[42:48].mean(0)))
    image: Array = photo.astype(np.float32)
    blur = 0.0
    if random.random() < 0.15:
        image *= _side_light(photo.shape, points[28, 0], eye_distance, random)
    if random.random() < 0.55:
        blur = _log_uniform(random, 0.007, 0.06 if random.random() < 0.85 else 0.2)
        soften = (_defocus, _shake, _enlarge)[random.integers(3)]
        image = soften(image, blur * eye_distance, random)

    curve, slopes = _tone_curve(random)
    (left, top), (right, bottom) = np.clip([points[17:].min(0), points[17:].max(0)], 0, None)
    levels = _to_pixels(image)
    face = levels[int(top) : int(bottom) + 1, int(left) : int(right) + 1]
    shares = np.bincount(face.ravel(), minlength=256) / face.size
    gain = (shares @ curve + 1) / (shares @ _LEVELS + 1)
    image = cv2.LUT(levels, curve.astype(np.float32))

    grain = _grain(image, random) if random.random() < 0.4 else np.zeros_like(image)
    if random.random() < 0.2:  # Sharpening strengthens the grain, and restores no lost detail.
        radius, amount = _log_uniform(random, 0.6, 3), _log_uniform(random, 0.3, 3)
        image, grain = (
            part + amount * (part - cv2.GaussianBlur(part, (0, 0), radius))
            for part in (image, grain)
        )
    spoiled = _to_pixels(image + grain)
    if random.random() < 0.5:
        options = cv2.IMWRITE_JPEG_QUALITY, int(100 - 97 * random.random() ** 1.3)
        spoiled = np.asarray(cv2.imdecode(cv2.imencode(".jpg", spoiled, options)[1], 0))
    noise = cv2.norm(spoiled, _to_pixels(image)) / math.sqrt(image.size)
    return spoiled, Damage(blur, noise, gain, float(1 - shares @ slopes))


def _defocus(image: Floats, sigma: float, random: Generator) -> Array:
    if sigma < 1.5 or random.random() < 0.5:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(2 * sigma - 0.5) + 1,) * 2)
    return cv2.filter2D(image, -1, disc / disc.sum())


def _shake(image: Floats, sigma: float, random: Generator) -> Array:
    """Smears the image along a line or an arc."""
    along = np.linspace(-1, 1, 200)
    path = (along + 1j * random.normal(0, 0.2) * (along**2 - 1 / 3)) * sigma / along.std()
    path *= np.exp(1j * random.choice([0, np.pi / 2, *random.uniform(0, np.pi, 4)]))
    reach = math.ceil(abs(path).max())
    kernel = np.zeros((2 * reach + 1,) * 2, np.float32)
    np.add.at(kernel, tuple(np.rint([path.imag, path.real]).astype(int) + reach), 1 / len(path))
    return cv2.filter2D(image, -1, kernel)


def _enlarge(image: Floats, sigma: float, random: Generator) -> Array:
    """Shrinks the image and enlarges it again, smoothly or into blocks."""
    # A pixel of the small copy loses about as much detail as a Gaussian of 0.45 times its side.
    factor = math.hypot(sigma / 0.45, 1)
    size = [max(round(side / factor), 2) for side in image.shape[::-1]]
    down = random.choice([cv2.INTER_AREA, cv2.INTER_AREA, cv2.INTER_LINEAR])
    up = random.choice([cv2.INTER_NEAREST_EXACT] * 2 + [cv2.INTER_LINEAR, cv2.INTER_CUBIC])
    small = cv2.resize(image, size, interpolation=down)
    return cv2.resize(small, image.shape[::-1], interpolation=up)


def _side_light(shape: tuple[int, ...], middle: float, scale: float, random: Generator) -> Array:
    """A shadow over one side of the face, which must not be taken for any other fault."""
    ramp = (np.arange(shape[1]) - middle) / (scale * _log_uniform(random, 0.05, 1))
    return np.asarray(1 - random.uniform(0, 0.35) * (1 + np.tanh(ramp * random.choice([-1, 1]))))


def _tone_curve(random: Generator) -> tuple[Array, Array]:
    """The new value of each grey level, and the share of the relative contrast that it keeps."""
    gain, gamma, veil, kind = random.uniform(0.9, 1.1), 1.0, 0.0, random.random()
    if kind < 0.2:
        gain = _log_uniform(random, 0.15 if random.random() < 0.85 else 0.005, 1)
    elif kind < 0.25:
        gain, gamma = random.uniform(0.5, 1), _log_uniform(random, 1, 4)
    elif kind < 0.28:
        veil = -random.uniform(0, 130)
    elif kind < 0.41:
        gain = _log_uniform(random, 1, 4)
    elif kind < 0.45:
        gamma = _log_uniform(random, 0.2, 1)
    elif kind < 0.49:
        veil = random.uniform(0, 160)
    elif kind < 0.58:
        gain = random.uniform(0.1, 1)
        veil = (1 - gain) * random.uniform(110, 255)
    # The photos are grey, but in a colour photo the skin's red channel clips long before its blue.
    channels = np.outer(_LEVELS, 1 + _SKIN_TINT * random.uniform(-0.3, 1.2)).clip(0, 255)
    before = channels @ _LUMA
    after = (255 * gain * (channels / 255) ** gamma + veil).clip(0, 255) @ _LUMA
    curve = np.interp(_LEVELS, before, after)
    slopes = (np.gradient(curve) * (_LEVELS + 1) / (curve + 1)).clip(0, 1)
    slopes[curve < _LEVELS / 2] = 1  # What is lost to darkness counts in the gain.
    slopes[250:] = 0  # The photo had lost these already.
    return curve, slopes


def _grain(image: Array, random: Generator) -> Array:
    """Noise that may be coarser than a pixel, and may grow with the light."""
    field = _noise_fields()[random.choice([0, 0, 0, 1, 2, 3])]
    top, left = random.integers(np.subtract(field.shape, image.shape))
    grain = field[top : top + image.shape[0], left : left + image.shape[1]]
    if random.random() < 0.3:
        grain = grain * np.sqrt(image / (image.mean() + 1))
    return np.asarray(grain * np.float32(_log_uniform(random, 1.5, 35)))


@cache
def _noise_fields() -> list[Array]:
    """Fields of unit variance to cut grain from: white, two coarser ones, and sparse specks."""
    white = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    coarse = [cv2.GaussianBlur(white, (0, 0), sigma) for sigma in (0.5, 0.8)]
    return [field / field.std() for field in (white, *coarse, white * (abs(white) > 2.2))]


def _to_pixels(image: Array) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(np.maximum(image, 0)))


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))

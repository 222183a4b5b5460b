"""Converts decoded samples to 8-bit sRGB: bit depth, transparency and colour profiles."""

import io
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from PIL import Image, ImageCms

from facepin.geometry import Array, Pixels
from facepin.imaging.header import MAX_PROFILE_BYTES

_PIXELS_PER_BAND = 2**18
_SENSOR_DEPTHS = (8, 10, 12)
_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
# A 6 x 6 x 6 grid of RGB colours, used to test whether a profile differs from sRGB.
_TEST_COLOURS = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)

# The XYZ coordinates of red, green and blue, adapted to ICC's D50 white point. The keys are the
# codes that ITU-T H.273 gives to each set of primaries.
_COLORANTS = {
    9: [(0.6735, 0.2790, -0.0019), (0.1657, 0.6753, 0.0300), (0.1250, 0.0456, 0.7969)],  # BT.2020
    12: [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)],  # P3
}


def row_bands(height: int, width: int) -> Iterator[slice]:
    """Split an image into bands of rows, so that temporary copies of a large image stay small."""
    rows = max(1, _PIXELS_PER_BAND // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def to_8_bits(samples: Array) -> Pixels:
    """Scale integer or floating-point samples to uint8. The input may be modified."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f":
        for rows in row_bands(*samples.shape[:2]):
            samples[rows] = np.nan_to_num(samples[rows], posinf=0, neginf=0).clip(0, 2**30)
        if samples.max() < 2:  # The samples run from 0 to 1, perhaps with some overshoot.
            samples.clip(0, 1, out=samples)
            samples *= 255
        samples = np.rint(samples, out=samples).astype(np.int32)
    if samples.dtype.kind == "i":
        samples.clip(0, out=samples)
    pixels: Pixels = np.empty(samples.shape, np.uint8)
    np.right_shift(samples, _depth(samples) - 8, out=pixels, casting="unsafe")
    return pixels


def _depth(samples: Array) -> int:
    """Return the bit depth of integer samples, none of which is negative.

    Industrial cameras store data of up to 12 bits unscaled in 16-bit files. Read as 16 bits, all of
    such an image is black, which even a photo taken at night is not. A black photo is still known
    for one if it was widened from 8 bits, since its samples are then multiples of 256 or 257.
    """
    bits = int(samples.max()).bit_length()
    if bits > max(_SENSOR_DEPTHS):
        return max(bits, 16)
    for factor in (256, 257) if bits > 8 else ():
        if not any((samples[rows] % factor).any() for rows in row_bands(*samples.shape[:2])):
            return 16
    return next(depth for depth in _SENSOR_DEPTHS if depth >= bits)


def flatten_on_white(samples: Array, premultiplied: bool = False) -> Pixels:
    """Convert to 8 bits, and composite RGBA on white. Grey and RGB are only converted.

    Dropping the alpha channel instead would expose whatever was erased, since editors often keep
    the colours of transparent pixels.
    """
    if samples.shape[2:] != (4,):
        return to_8_bits(samples)
    alpha = cv2.extractChannel(to_8_bits(samples), 3)
    # Slicing avoids a copy of 16-bit samples. For 8-bit samples, OpenCV's copy is faster.
    is_deep = samples.itemsize > 1
    pixels = to_8_bits(samples[..., :3] if is_deep else cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB))
    for rows in row_bands(*alpha.shape) if alpha.min() < 255 else ():
        band, opacity = pixels[rows], cv2.cvtColor(alpha[rows], cv2.COLOR_GRAY2RGB)
        if not premultiplied:
            cv2.multiply(band, opacity, band, scale=1 / 255)
        cv2.add(band, cv2.bitwise_not(opacity, opacity), band)
    return pixels


def profile_of_primaries(code: int) -> bytes:
    """Build an ICC profile with sRGB's tone curve and the primaries that have this H.273 code.

    The result is empty for sRGB itself and for unknown codes.
    """
    if code not in _COLORANTS:
        return b""
    profile = bytearray(_SRGB.tobytes())
    for tag, colorant in zip((b"rXYZ", b"gXYZ", b"bXYZ"), _COLORANTS[code], strict=True):
        entry = profile.index(tag)
        start = int.from_bytes(profile[entry + 4 : entry + 8]) + 8
        profile[start : start + 12] = np.rint(np.multiply(colorant, 2**16)).astype(">i4").tobytes()
    return bytes(profile)


def convert_to_srgb(pixels: Pixels, profile: bytes) -> None:
    """Convert RGB `pixels` in place, from the space of the ICC `profile`, which may be empty."""
    transform = _transform_to_srgb(profile) if 0 < len(profile) <= MAX_PROFILE_BYTES else None
    if transform is None or not pixels.size:
        return
    for rows in row_bands(*pixels.shape[:2]):
        pixels[rows] = np.asarray(transform.apply(Image.fromarray(pixels[rows])))


@lru_cache(maxsize=8)
def _transform_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return None if the profile is equivalent to sRGB, is invalid, or is not an RGB profile."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), _SRGB, "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None
    change = np.asarray(transform.apply(Image.fromarray(_TEST_COLOURS)), int) - _TEST_COLOURS
    return transform if abs(change).mean() > 0.5 else None

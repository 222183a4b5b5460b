"""Colour management: pixels in a file's own colour space, such as a phone's Display P3, to sRGB."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

from facepin.geometry import Pixels
from facepin.imaging.bands import bands

MAX_PROFILE_BYTES = 4_000_000
_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
_PROBE = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)

# By ITU-T H.273's code for the primaries: red, green and blue as XYZ, adapted to ICC's D50.
_COLORANTS = {
    9: [(0.6735, 0.2790, -0.0019), (0.1657, 0.6753, 0.0300), (0.1250, 0.0456, 0.7969)],  # BT.2020
    12: [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)],  # P3
}


def profile_of_primaries(code: int) -> bytes:
    """An ICC profile with sRGB's tone curve, for a file that names its gamut by a code alone."""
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
    transform = _transform(profile) if 0 < len(profile) <= MAX_PROFILE_BYTES else None
    if transform is None or not pixels.size:
        return
    for rows in bands(*pixels.shape[:2]):
        pixels[rows] = np.asarray(transform.apply(Image.fromarray(pixels[rows])))


@lru_cache(maxsize=8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, is broken, or is not for RGB."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), _SRGB, "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None
    change = np.asarray(transform.apply(Image.fromarray(_PROBE)), int) - _PROBE
    return transform if abs(change).mean() > 0.5 else None

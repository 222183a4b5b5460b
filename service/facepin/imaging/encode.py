"""Encodes pixels as a PNG, JPEG or WebP file, without any metadata."""

import io
from pathlib import PurePath
from typing import Literal

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from facepin.errors import LimitError, OptionError
from facepin.geometry import Pixels
from facepin.imaging.header import MAX_SIDE

Format = Literal["png", "jpeg", "webp"]
FORMATS: dict[str, Format] = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_MAX_SIDES = {"png": MAX_SIDE, "jpeg": 65_500, "webp": 16_383}
_QUALITY = 95
# Upper bounds on the time and memory of encoding. The memory includes copies and the encoded file.
SECONDS_PER_PIXEL: dict[Format, float] = {"png": 25e-9, "jpeg": 7e-9, "webp": 130e-9}
BYTES_PER_PIXEL: dict[Format, int] = {"png": 10, "jpeg": 4, "webp": 15}


def format_of(path: PurePath) -> Format:
    """Choose the image format from a file name's extension."""
    if path.suffix.lower() not in FORMATS:
        raise OptionError(f"{path}: end a picture's name in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def encode_image(pixels: Pixels, kind: Format) -> bytes:
    """Encode (height, width, 3) uint8 RGB `pixels` in the format `kind`."""
    if max(pixels.shape) > _MAX_SIDES[kind]:
        raise LimitError(f"a side of a {kind} picture is at most {_MAX_SIDES[kind]:,} pixels")
    if kind == "jpeg":  # Unlike OpenCV, simplejpeg takes RGB, so the image is not copied to BGR.
        pixels = np.ascontiguousarray(pixels)
        return bytes(simplejpeg.encode_jpeg(pixels, _QUALITY, colorsubsampling="420"))
    if kind == "png":
        return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
    # Pillow writes WebP, because OpenCV always uses the encoder's method 4, which takes up to five
    # times as long and twice the memory.
    try:
        Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", quality=_QUALITY, method=2)
    except ValueError:  # WebP limits the prediction modes of all blocks together to 512 KiB.
        raise LimitError("the picture has too much detail for WebP: use JPEG or PNG") from None
    return file.getvalue()

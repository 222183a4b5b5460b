"""Pixels to the bytes of an image file, which holds no metadata."""

import io
from pathlib import PurePath
from typing import Literal

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from facepin.errors import LimitError, OptionError
from facepin.geometry import Pixels

Format = Literal["png", "jpeg", "webp"]
FORMATS: dict[str, Format] = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_LONGEST_SIDES = {"png": 1_000_000, "jpeg": 65_500, "webp": 16_383}
_QUALITY = 95
SECONDS_PER_PIXEL: dict[Format, float] = {"png": 25e-9, "jpeg": 7e-9, "webp": 130e-9}  # At most.
BYTES_PER_PIXEL: dict[Format, int] = {"png": 10, "jpeg": 4, "webp": 15}  # With copies and the file.


def format_of(path: PurePath) -> Format:
    """The format that a file's name asks for."""
    if path.suffix.lower() not in FORMATS:
        raise OptionError(f"{path}: end a picture's name in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def encode_image(pixels: Pixels, kind: Format) -> bytes:
    """An image file of the format `kind`, from uint8 RGB `pixels`."""
    if max(pixels.shape) > _LONGEST_SIDES[kind]:
        raise LimitError(f"a side of a {kind} picture is at most {_LONGEST_SIDES[kind]:,} pixels")
    if kind == "jpeg":  # simplejpeg takes RGB, which spares a large picture a copy.
        pixels = np.ascontiguousarray(pixels)
        return bytes(simplejpeg.encode_jpeg(pixels, _QUALITY, colorsubsampling="420"))
    if kind == "webp":
        return _encode_webp(pixels)
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def _encode_webp(pixels: Pixels) -> bytes:
    """OpenCV has only method 4, which takes up to five times as long, and twice the memory."""
    try:
        Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", quality=_QUALITY, method=2)
    except ValueError:  # The format has 512 KiB to say how each block is predicted.
        raise LimitError("the picture has too much detail for WebP: use JPEG or PNG") from None
    return file.getvalue()

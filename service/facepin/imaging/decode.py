"""Bytes to upright pixels, whatever the format."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from facepin.arrays import Array, Pixels
from facepin.errors import ImageError
from facepin.imaging.header import DEFAULT_LIMITS, Header, ImageLimits, check_size
from facepin.imaging.orientation import ORIENTATION_TAG, upright_copy, valid_orientation


@dataclass(frozen=True, slots=True)
class DecodedImage:
    pixels: Pixels
    width: int
    height: int
    orientation: int


def read_header(data: bytes, limits: ImageLimits = DEFAULT_LIMITS) -> Header:
    try:
        image = Image.open(io.BytesIO(data))
    except OSError as error:
        raise ImageError("not an image") from error
    check_size(*image.size, limits)
    turn = valid_orientation(image.getexif().get(ORIENTATION_TAG))
    return Header(str(image.format), *image.size, turn)


def decode_image(
    data: bytes,
    *,
    colour: bool = False,
    limits: ImageLimits = DEFAULT_LIMITS,
    header: Header | None = None,
    windows: Array | None = None,
) -> DecodedImage:
    header = header or read_header(data, limits)
    image = Image.open(io.BytesIO(data))
    image.draft("RGB" if colour else "L", None)
    try:
        pixels = np.array(image.convert("RGB" if colour else "L"))
    except OSError as error:
        raise ImageError(str(error)) from error
    pixels = upright_copy(pixels, header.orientation)
    return DecodedImage(pixels, header.width, header.height, header.orientation)


def read_image(path: Path, *, colour: bool = False) -> DecodedImage:
    return decode_image(path.read_bytes(), colour=colour)

"""Identifies an image's format from its bytes, and decodes it to upright pixels."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facepin.errors import ImageError, LimitError, UnsupportedImageError
from facepin.geometry import Array, Pixels
from facepin.imaging.colour import convert_to_srgb
from facepin.imaging.header import CAMERA_RAW, DEFAULT_LIMITS, ImageHeader, ImageLimits, damaged
from facepin.imaging.jpeg import JpegHeader, decode_jpeg, read_jpeg_header
from facepin.imaging.orientation import upright_copy, upright_view
from facepin.imaging.other_formats import ORIENTED_BY_DECODER, decode_other, read_other_header

# Regular expressions for the first bytes of each format.
_SUPPORTED = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00(?!....CR\x02)|MM\x00[*+]",
    "BMP": rb"BM.{12}.\x00\x00\x00",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,6}avi[fs])",
    "HEIC": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "PNM": rb"P[1-6]\s",
}
# These formats are recognised only so that the error message can say what the data is.
_UNSUPPORTED = {
    "a JPEG 2000 image": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "a JPEG XL image": rb"\x00\x00\x00\x0cJXL |\xff\x0a",
    CAMERA_RAW: rb"II\*\x00....CR\x02|....ftypcrx |FUJIFILM|IIR[OS]|IIU\x00",
    "a Photoshop file": rb"8BPS",
    "an icon": rb"\x00\x00\x01\x00[^\x00]\x00",
    "a high-dynamic-range image": rb"#\?RADIANCE|v/1\x01",
    "a DICOM file": rb".{128}DICM",
    "a PDF document": rb"%PDF",
    "a ZIP archive": rb"PK\x03\x04",
    "a video": rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ",
    "SVG, HTML or XML text": rb"\s{0,9}<[?!a-zA-Z]",
    "JSON text": rb'\s{0,9}\{\s{0,9}"',
    "base64 text, not the image's own bytes": rb"data:|/9j/|iVBORw0KGgo",
    "a URL, and facepin never fetches images": rb"https?://",
}
_PATTERNS = {
    name: re.compile(pattern, re.DOTALL) for name, pattern in (_SUPPORTED | _UNSUPPORTED).items()
}


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """An upright image. `pixels` is uint8: (height, width) grey, or (height, width, 3) RGB."""

    pixels: Pixels
    width: int
    height: int
    orientation: int


def read_header(data: bytes, limits: ImageLimits = DEFAULT_LIMITS) -> ImageHeader:
    """Read an image's format, upright size and orientation, without decoding its pixels.

    Args:
        data: The bytes of an image file.
        limits: An image past these raises `LimitError`.
    """
    format_name = _identify(data)
    if format_name == "JPEG":
        return read_jpeg_header(data, limits)
    return read_other_header(data, format_name, limits)


def decode_image(
    data: bytes,
    *,
    colour: bool = False,
    limits: ImageLimits = DEFAULT_LIMITS,
    header: ImageHeader | None = None,
    windows: Array | None = None,
) -> DecodedImage:
    """Decode an image to upright 8-bit pixels, as a viewer shows it on a white page.

    Args:
        data: The bytes of an image file.
        colour: Give sRGB rather than grey.
        limits: An image past these raises `LimitError`.
        header: The result of `read_header`, if the caller has it already.
        windows: The only regions that the caller will read, as (N, 4) x1, y1, x2, y2 in the
            upright image. The result has its full size, but may be black outside these regions
            and need not be contiguous.
    """
    header = header or read_header(data, limits)
    if isinstance(header, JpegHeader):
        stored = decode_jpeg(data, header, colour, limits, windows)
    else:
        stored = decode_other(data, header.format, colour)
    unapplied = 1 if header.format in ORIENTED_BY_DECODER else header.orientation
    pixels = (upright_copy if windows is None else upright_view)(stored, unapplied)
    if pixels.shape[:2] != (header.height, header.width):
        raise damaged(header.format, "its size is not the one in its header")
    if colour and header.profile:
        needed = pixels if windows is None else _region_around(pixels, windows)
        convert_to_srgb(needed, header.profile)
    return DecodedImage(pixels, header.width, header.height, header.orientation)


def read_image(path: str | Path, *, colour: bool = False) -> DecodedImage:
    """Decode an image file, and name it in any error.

    Args:
        path: The file.
        colour: Give RGB rather than grey.
    """
    try:
        return decode_image(Path(path).read_bytes(), colour=colour)
    except (ImageError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from None


def _region_around(pixels: Pixels, windows: Array) -> Pixels:
    """Return a view that contains all the windows, plus a margin for interpolation."""
    corners = windows.reshape(-1, 2).clip(0, np.subtract(pixels.shape[1::-1], 1)).astype(int)
    (left, top), (right, bottom) = corners.min(0, initial=2**30), corners.max(0, initial=0) + 2
    return pixels[top:bottom, left:right]


def _identify(data: bytes) -> str:
    """Identify the format from the first bytes, as file names and content types are often wrong."""
    if not data:
        raise ImageError("the image is empty (0 bytes)")
    matches = (name for name, pattern in _PATTERNS.items() if pattern.match(data))
    found = next(matches, "not an image in a known format")
    if found not in _SUPPORTED:
        raise UnsupportedImageError(f"the data is {found}; use one of {', '.join(_SUPPORTED)}")
    return found

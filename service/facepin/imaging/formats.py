"""Telling a file's format from its first bytes."""

import re

from facepin.errors import ImageError, UnsupportedImageError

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
# Only so that the refusal can say what was sent.
_UNSUPPORTED = {
    "a JPEG 2000 image": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "a JPEG XL image": rb"\x00\x00\x00\x0cJXL |\xff\x0a",
    "a camera's raw file": rb"II\*\x00....CR\x02|....ftypcrx |FUJIFILM|IIR[OS]|IIU\x00",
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


def identify(data: bytes) -> str:
    if not data:
        raise ImageError("the image is empty (0 bytes)")
    found = "not an image in a known format"
    for name, pattern in _PATTERNS.items():
        if pattern.match(data):
            if name in _SUPPORTED:
                return name
            found = name
            break
    raise UnsupportedImageError(f"the data is {found}; use one of {', '.join(_SUPPORTED)}")

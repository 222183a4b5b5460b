"""An image's size and decoding cost, as known from its header, and the limits that apply to it."""

from dataclasses import dataclass, field

import cv2

from facepin.errors import ImageError, LimitError


@dataclass(frozen=True, slots=True)
class ImageLimits:
    """The largest image that will be decoded.

    Attributes:
        max_pixels: The limit on width times height.
        max_scans: The limit on a progressive JPEG's scans. Each scan costs a pass over the image.
    """

    max_pixels: int = 120_000_000
    max_scans: int = 100


DEFAULT_LIMITS = ImageLimits()
# libpng and OpenCV decode no image with a longer side, and Pillow needs much memory for one.
MAX_SIDE = 1_000_000
CAMERA_RAW = "a camera RAW file, which must be developed first"
# The oldest OpenCV that facepin accepts reads neither animated WebP nor some fragmented MP4 files.
IS_OPENCV_4_10 = cv2.__version__.startswith("4.10.")
# A larger ICC profile is ignored.
MAX_PROFILE_BYTES = 4_000_000

# Peak memory while decoding, as a multiple of the stored pixels' size and as a floor per pixel.
# These were measured on the most expensive variant of each format.
_PIXEL_COPIES, _HEIC_PIXEL_COPIES, _MIN_BYTES_PER_PIXEL = 2, 2.65, 12
# Decoding time in nanoseconds per pixel and per byte of the file, measured on one server core.
_NANOSECONDS = {"AVIF": (30, 50), "HEIC": (30, 200), "BMP": (8, 0), "PNM": (5, 5)}
_DEFAULT_NANOSECONDS = (15, 8)


@dataclass(frozen=True, slots=True)
class ImageHeader:
    """What is known about an image without decoding it.

    Attributes:
        format: A name such as "JPEG".
        width, height: The size in pixels after `orientation` has been applied.
        orientation: The EXIF code, 1 to 8, of the rotation and mirroring that decoding applies.
        profile: The ICC profile of the pixels' colour space. It is empty if the file names none.
        pixel_bytes: An upper bound on a pixel's size at the file's bit depth, including alpha.
    """

    format: str
    width: int
    height: int
    orientation: int
    profile: bytes = field(default=b"", repr=False, kw_only=True)
    pixel_bytes: int = field(default=3, repr=False, kw_only=True)

    def decoding_bytes(self, colour: bool) -> int:
        """Estimate the peak memory of decoding, not counting a copy of the file."""
        copies = _HEIC_PIXEL_COPIES if self.format == "HEIC" else _PIXEL_COPIES
        per_pixel = max(copies * self.pixel_bytes, _MIN_BYTES_PER_PIXEL)
        return round(self.width * self.height * per_pixel)

    def decoding_seconds(self, file_bytes: int) -> float:
        """Estimate the CPU time of decoding the image once."""
        per_pixel, per_byte = self._nanoseconds()
        return (self.width * self.height * per_pixel + file_bytes * per_byte) * 1e-9

    def _nanoseconds(self) -> tuple[float, float]:
        """The decoding time per pixel and per byte of the file."""
        return _NANOSECONDS.get(self.format, _DEFAULT_NANOSECONDS)


def check_size(width: int, height: int, limits: ImageLimits) -> None:
    if width * height > limits.max_pixels:
        raise LimitError(
            f"the image has {width} x {height} = {width * height:,} pixels; "
            f"the limit (max_pixels) is {limits.max_pixels:,}"
        )
    if max(width, height) > MAX_SIDE:
        raise LimitError(
            f"the image has {width} x {height} pixels; the limit for a side is {MAX_SIDE:,}"
        )
    if width < 1 or height < 1:
        raise ImageError(f"the image has no pixels: its header says {width} x {height}")


def damaged(format_name: str, cause: object) -> ImageError:
    """Build the error for a file that cannot be decoded."""
    return ImageError(f"the {format_name} image is truncated or damaged: {cause}")

"""What is known of an image before it is decoded, and the limits that apply to it."""

from dataclasses import dataclass, field

from facepin.errors import ImageError, LimitError


@dataclass(frozen=True, slots=True)
class ImageLimits:
    """`max_scans` bounds a progressive JPEG, which costs a pass over the image for each scan."""

    max_pixels: int = 120_000_000
    max_scans: int = 100


DEFAULT_LIMITS = ImageLimits()

# As measured on the costliest kinds of each format, on one core of a server.
_COPIES, _HEIC_COPIES, _LEAST_BYTES_PER_PIXEL = 2, 2.65, 12
_NANOSECONDS_PER_PIXEL_AND_FILE_BYTE = {
    "AVIF": (30, 50),
    "HEIC": (30, 200),
    "BMP": (8, 0),
    "PNM": (5, 5),
}
_OTHER_NANOSECONDS = (15, 8)


@dataclass(frozen=True, slots=True)
class ImageHeader:
    """`width` and `height` are those of the upright image."""

    format: str
    width: int
    height: int
    orientation: int
    """EXIF's number for the turn and mirroring that decoding applies."""
    profile: bytes = field(default=b"", repr=False, kw_only=True)
    """The ICC profile of the pixels' colour space, if the file names one."""
    pixel_bytes: int = field(default=3, repr=False, kw_only=True)
    """The most that a pixel takes at the file's depth, with any alpha."""

    def decoding_bytes(self, colour: bool) -> int:
        """An estimate of the memory that decoding needs at its peak, besides a copy of the file."""
        copies = _HEIC_COPIES if self.format == "HEIC" else _COPIES
        per_pixel = max(copies * self.pixel_bytes, _LEAST_BYTES_PER_PIXEL)
        return round(self.width * self.height * per_pixel)

    def decoding_seconds(self, file_bytes: int) -> float:
        """An estimate of the CPU time of decoding once."""
        pixel, byte = self._nanoseconds_per_pixel_and_file_byte()
        return (self.width * self.height * pixel + file_bytes * byte) * 1e-9

    def _nanoseconds_per_pixel_and_file_byte(self) -> tuple[float, float]:
        return _NANOSECONDS_PER_PIXEL_AND_FILE_BYTE.get(self.format, _OTHER_NANOSECONDS)


def check_size(width: int, height: int, limits: ImageLimits) -> None:
    if width * height > limits.max_pixels:
        raise LimitError(
            f"the image has {width} x {height} = {width * height:,} pixels; "
            f"the limit (max_pixels) is {limits.max_pixels:,}"
        )
    if width < 1 or height < 1:
        raise ImageError(f"the image has no pixels: its header says {width} x {height}")


def damaged(format_name: str, cause: object) -> ImageError:
    return ImageError(f"the {format_name} image is truncated or damaged: {cause}")

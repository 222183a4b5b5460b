"""What is known of an image before it is decoded, and the limits that apply to it."""

from dataclasses import dataclass

from facepin.errors import ImageError, LimitError
from facepin.imaging.orientation import is_sideways


@dataclass(frozen=True, slots=True)
class ImageLimits:
    max_pixels: int = 120_000_000
    max_scans: int = 100


DEFAULT_LIMITS = ImageLimits()


@dataclass(frozen=True, slots=True)
class Header:
    format: str
    stored_width: int
    stored_height: int
    orientation: int

    @property
    def width(self) -> int:
        return self.stored_height if is_sideways(self.orientation) else self.stored_width

    @property
    def height(self) -> int:
        return self.stored_width if is_sideways(self.orientation) else self.stored_height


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

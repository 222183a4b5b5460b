"""Decodes images to upright 8-bit pixels, for the service, the commands and the trainer alike."""

from facepin.imaging.decode import DecodedImage, decode_image, read_header, read_image
from facepin.imaging.header import ImageHeader, ImageLimits
from facepin.io.paths import IMAGE_SUFFIXES, find_images

__all__ = [
    "IMAGE_SUFFIXES",
    "DecodedImage",
    "ImageHeader",
    "ImageLimits",
    "decode_image",
    "find_images",
    "read_header",
    "read_image",
]

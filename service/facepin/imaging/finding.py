"""Listing the images in folders."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".pnm"}
)


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Each file as given, and the images in and below each folder, sorted by path."""
    return [image for path in paths for image in (_below(path) if path.is_dir() else [path])]


def is_image_path(relative: PurePath) -> bool:
    """Hidden files and folders do not count: macOS's ._photo.jpg is no image."""
    hidden = any(part.startswith(".") for part in relative.parts)
    return relative.suffix.lower() in IMAGE_SUFFIXES and not hidden


def _below(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    images = []
    for parent, subfolders, names in os.walk(folder, onerror=refuse):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        images += [Path(parent, name) for name in names if is_image_path(PurePath(name))]
    return sorted(images)

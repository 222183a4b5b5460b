"""Lists the images in folders, and finds the image that a table or a label file refers to."""

import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePath

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".pnm"}
)
_MAX_NAME_PARTS = 16


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder in `paths` by the images below it, sorted. Links are followed."""
    return [
        image
        for path in paths
        for image in (sorted(_images_below(path)) if path.is_dir() else [path])
    ]


def is_image_path(relative: PurePath) -> bool:
    """Whether the path has an image's suffix and is not hidden, as macOS's ._photo.jpg is."""
    hidden = any(part.startswith(".") for part in relative.parts)
    return relative.suffix.lower() in IMAGE_SUFFIXES and not hidden


def _images_below(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    real = folder.resolve()
    if any(visited.is_relative_to(real) for visited in ancestors):
        return  # A link to an ancestor folder would recurse forever.
    for entry in list(os.scandir(folder)):
        if entry.is_dir() and not entry.name.startswith("."):
            yield from _images_below(folder / entry.name, (*ancestors, real))
        elif is_image_path(PurePath(entry.name)):
            yield folder / entry.name


class ImageIndex:
    """Looks up images by the names in label files, which may have been written on any system."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._images = {absolute(image): image for image in images}

    def find(self, name: str, folder: Path, *, shorten: bool = False) -> list[Path]:
        """Return the images that `name` may refer to: none, one, or several if it is ambiguous.

        The name is tried as a path relative to `folder`, and then as the end of an image's path.
        It may use backslashes, differ in letter case, or lack the extension. With `shorten`, its
        leading folders are dropped one by one until it matches, as they may be another machine's.
        """
        name = posixpath.normpath(name.strip().replace("\\", "/"))
        whole = absolute(folder / name)
        if whole in self._images:
            return [self._images[whole]]
        parts = name.split("/")[-_MAX_NAME_PARTS:] if shorten else []
        for ending in (whole, name, *("/".join(parts[start:]) for start in range(len(parts)))):
            if found := self._by_ending.get(folded(ending)):
                exact = [path for path in found if path.endswith(ending)]
                return [self._images[path] for path in exact or found]
        return []

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Maps every trailing part of each path, with and without its extension, to the paths."""
        endings: dict[str, list[str]] = {}
        for path in sorted(self._images):
            for spelling in {path, posixpath.splitext(path)[0]}:
                parts = folded(spelling).split("/")
                for start in range(len(parts)):
                    endings.setdefault("/".join(parts[start:]), []).append(path)
        return endings


def absolute(path: Path | str) -> str:
    """Return the absolute path with forward slashes. Links are kept, so names do not change."""
    return os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100


def folded(path: str) -> str:
    """Normalise a name for comparison: Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFKC", path).casefold()


def printable(path: Path | str) -> str:
    """Escape any bytes of a file name that are not valid UTF-8, so that it can go into JSON."""
    return os.fsencode(path).decode(errors="backslashreplace")

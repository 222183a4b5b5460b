"""Finding the image that a record names, and turning the record into a sample of that image."""

import filecmp
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np
from numpy.typing import NDArray

from facepin.errors import FacepinError, describe
from facepin.geometry import Pixels
from facepin.imaging import ImageHeader, decode_image, read_header
from facepin.imaging.orientation import turned_size, upright_view
from facepin.io.paths import ImageIndex, absolute, find_images, folded, is_image_path
from facepin_trainer.datasets.coordinates import box_in_pixels, in_pixels, labelled_size
from facepin_trainer.datasets.dataset import Finding, ReadOptions, Sample, first_few
from facepin_trainer.datasets.formats.records import RawSample

_THUMBNAIL_SIDE = 64
# Thumbnails that correlate less than this are of different images. Compression and a change of
# brightness or contrast stay well above it.
_MIN_CORRELATION = 0.9


class ImageFinder:
    """Finds the images that label files name. It caches folder listings and image headers."""

    def __init__(self, images_folder: Path | None) -> None:
        self._images_folder = images_folder
        self._index = cache(_index)
        self._stated_folder = cache(Path.joinpath)
        self._is_folder = cache(os.path.isdir)  # Path.is_dir raises for an overlong name.
        self._normalised = cache(lambda folder: folded(absolute(folder)))
        self._first_folder: dict[Path, str] = {}
        self.header = cache(_header)
        self._thumbnail = lru_cache(2)(lambda image: thumbnail(image.read_bytes()))

    def find(self, name: str, folder: Path) -> list[Path]:
        """All images that `name` may refer to, when it is written in a label file in `folder`."""
        name = name.strip().replace("\\", "/")
        if not name:
            return []
        subfolder, slash, file = name.rpartition("/")
        stated = self._stated_folder(folder, subfolder + slash)
        # If the stated folder exists, do not fall back on an image of the same name elsewhere.
        is_local = not self._images_folder and self._is_folder(stated)
        if is_local and (found := self._index(stated, False).find(file, stated)):
            return found
        for root in self._roots(folder):
            if found := self._index(root, True).find(name, root, shorten=not is_local):
                depth = min(len(image.parts) for image in found)
                return [image for image in found if len(image.parts) == depth]
        return []

    def is_claimed_twice(self, image: Path, name: str, folder: Path) -> bool:
        """Whether `image` was already matched to a path that states a different folder."""
        stated = self._normalised(
            self._stated_folder(folder, posixpath.dirname(name.replace("\\", "/")))
        )
        return self._first_folder.setdefault(image, stated) != stated

    def similarity(self, image: Path, embedded: Pixels) -> float:
        """The correlation of an image with a label file's thumbnail."""
        own = self._thumbnail(image)
        # Old versions of labelme embed the stored pixels, without applying EXIF orientation.
        views = embedded, upright_view(embedded, getattr(self.header(image), "orientation", 1))
        return max(
            cv2.matchTemplate(own, view.copy(), cv2.TM_CCOEFF_NORMED).item() for view in views
        )

    def _roots(self, folder: Path) -> Iterator[Path]:
        """The folders to search, in order: --images, the labels' own, and ../images."""
        yield from filter(None, (self._images_folder, folder))
        yield from folder.absolute().parent.glob("[Ii][Mm][Aa][Gg][Ee][Ss]")


def _index(folder: Path, with_subfolders: bool) -> ImageIndex:
    try:
        paths = find_images([folder]) if with_subfolders else folder.iterdir()
        return ImageIndex(path for path in paths if is_image_path(Path(path.name)))
    except OSError:
        return ImageIndex(())


def _header(image: Path) -> ImageHeader | str:
    """Returns the image's header, or the reason why it cannot be read."""
    try:
        header = read_header(image.read_bytes())
        # Headers are cached, so drop the colour profile, which can be large.
        return replace(header, profile=b"") if header.profile else header
    except (FacepinError, OSError) as error:
        return describe(error)


def thumbnail(content: bytes) -> Pixels:
    """A small grey square of an image file, to recognise it by after it was encoded again."""
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    return np.asarray(cv2.resize(decode_image(content).pixels, size, interpolation=cv2.INTER_AREA))


def fingerprints(samples: Sequence[Sample]) -> NDArray[np.uint64]:
    """For each sample, 64 bits of the SHA-256 of its image file. A renamed copy gives the same."""
    digest = cache(lambda image: hashlib.sha256(image.read_bytes()).digest()[:8])
    return np.frombuffer(b"".join(digest(sample.image) for sample in samples), "<u8")


def resolve(
    record: RawSample,
    folder: Path,
    finder: ImageFinder,
    options: ReadOptions,
    findings: list[Finding],
) -> Sample:
    """Finds a record's image, and converts the record to a sample in that image's pixels.

    If that fails, the sample has no size and an error is appended to `findings`. The record's
    `units` and `exif_ignored` are updated in place from the options and the image.
    """
    found = finder.find(record.image, folder) or finder.find(record.other_image_name, folder)
    problem = None if len(found) == 1 else _not_found(record.image, found)
    image = folder / PureWindowsPath(record.image).as_posix() if problem else found[0]
    if not problem and record.is_named_after_image:
        image, problem = _confirm_image(record, image, folder, finder, findings)
    if [image] == found and finder.is_claimed_twice(image, record.image, folder):
        topic = "one image was taken for paths in different folders: is it the right one?"
        findings.append(Finding("warning", topic, f"{record.source} {record.image} as {image}"))
    size, orientation = None, 1
    if not problem:
        if isinstance(header := finder.header(image), str):
            problem = "unreadable image", f"{image}: {header}"
        elif not (problem := _set_conventions(record, header, options)):
            size, orientation = (header.width, header.height), header.orientation
    if problem:
        findings.append(Finding("error", problem[0], f"{record.source} {problem[1]}".rstrip()))
    return Sample(
        image,
        in_pixels(record, size, orientation),
        box_in_pixels(record, size, orientation),
        record.source,
        size,
        record.tps,
        hidden=record.hidden,
        scale=record.scale,
        orientation=orientation,
    )


def _confirm_image(
    record: RawSample, stated: Path, folder: Path, finder: ImageFinder, findings: list[Finding]
) -> tuple[Path, tuple[str, str] | None]:
    """Chooses between the image that a label file states and the one that it is named after.

    They differ when files were renamed after labelling. The copy of the image inside the file
    decides. Returns the image, and the topic and detail of an error or None.
    """
    is_renamed = folded(stated.stem) != folded(record.other_image_name)
    rivals = finder.find(record.other_image_name, folder) if is_renamed else []
    rivals = [each for each in rivals if not filecmp.cmp(each, stated, shallow=False)]
    if (embedded := record.thumbnail) is None:
        topic = "the file is named after one image, but its imagePath names another: correct one"
        return stated, (topic, f"{first_few(rivals)} or {stated}") if rivals else None
    try:
        similarity = {each: finder.similarity(each, embedded) for each in (stated, *rivals)}
    except (FacepinError, OSError) as error:
        return stated, ("unreadable image", f"{first_few([stated, *rivals])}: {describe(error)}")
    best = max(similarity, key=similarity.__getitem__)
    if similarity[best] < _MIN_CORRELATION:
        topic = "the file's imageData shows another picture (remove it if the image was retouched)"
        return stated, (topic, f"is not of {first_few(similarity)}")
    if best != stated:
        topic = "imagePath names another picture than imageData shows, so it was overruled"
        findings.append(Finding("warning", topic, f"{record.source} labels {best}, not {stated}"))
    return best, None


def _not_found(name: str, found: list[Path]) -> tuple[str, str]:
    """The topic and detail of the error for a name that matches no image, or several."""
    if not name:
        return "no image is named, so the landmarks belong to no picture", ""
    if found:
        return "several images have this name", f"{name}: {first_few(found)}"
    if re.search("[\N{REPLACEMENT CHARACTER}\udc80-\udcff]", name):
        return "image not found, as its name is not UTF-8: save the file so", name
    return "image not found (--images names the folder to look in)", name


def _set_conventions(
    record: RawSample, header: ImageHeader, options: ReadOptions
) -> tuple[str, str] | None:
    """Sets the record's units and EXIF convention. Returns an error's topic and detail, or None."""
    upright = header.width, header.height
    if options.units and record.units == "pixels":
        record.units = options.units
    if options.exif:
        record.exif_ignored = options.exif == "ignored"
    elif record.stated_size and (stored := turned_size(*upright, header.orientation)) != upright:
        record.exif_ignored = record.stated_size == stored
    if record.units == "scale" and not record.scale:
        return "--units scale needs a scale, such as TPS's SCALE", ""
    size = labelled_size(record, upright, header.orientation)
    if (stated := record.stated_size or size) != size:
        detail = f"{record.image} is {size[0]} x {size[1]}, but was {stated[0]:g} x {stated[1]:g}"
        return "the image has been resized or turned since it was labelled", detail
    return None

"""Finding the image that a record names, and putting its points in that image's pixels."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath

from facepin.errors import FacepinError, describe
from facepin.imaging import ImageHeader, read_header
from facepin.imaging.orientation import turned_size
from facepin.io.paths import ImageIndex, absolute, find_images, folded, is_image_path
from facepin_trainer.datasets.coordinates import box_in_pixels, labelled_size, points_in_pixels
from facepin_trainer.datasets.dataset import Finding, ReadOptions, Sample, some
from facepin_trainer.datasets.formats.records import Record


class ImageFinder:
    """Knows where to look for a label file's images. Each folder and header is read once."""

    def __init__(self, images_folder: Path | None) -> None:
        self._given = images_folder
        self._index = cache(_index)
        self._stated_folder = cache(Path.joinpath)
        self._is_folder = cache(os.path.isdir)  # Path.is_dir raises for an overlong name.
        self._spelling = cache(lambda folder: folded(absolute(folder)))
        self._first_folder: dict[Path, str] = {}
        self.header = cache(_header)

    def find(self, name: str, folder: Path) -> list[Path]:
        """The images that a file in `folder` may mean by `name`; several if that is ambiguous."""
        name = name.strip().replace("\\", "/")
        if not name:
            return []
        way, slash, file = name.rpartition("/")
        stated = self._stated_folder(folder, way + slash)
        # Where the stated folder is there, a namesake in another one is not the missing image.
        is_local = not self._given and self._is_folder(stated)
        if is_local and (found := self._index(stated, False).find(file, stated)):
            return found
        for root in self._roots(folder):
            if found := self._index(root, True).find(name, root, shorten=not is_local):
                depth = min(len(image.parts) for image in found)
                return [image for image in found if len(image.parts) == depth]
        return []

    def is_contested(self, image: Path, name: str, folder: Path) -> bool:
        """Whether this image was already taken for one of the same name in another folder."""
        stated = self._spelling(
            self._stated_folder(folder, posixpath.dirname(name.replace("\\", "/")))
        )
        return self._first_folder.setdefault(image, stated) != stated

    def _roots(self, folder: Path) -> Iterator[Path]:
        yield from filter(None, (self._given, folder))
        yield from folder.absolute().parent.glob("[Ii][Mm][Aa][Gg][Ee][Ss]")


def _index(folder: Path, with_subfolders: bool) -> ImageIndex:
    try:
        paths = find_images([folder]) if with_subfolders else folder.iterdir()
        return ImageIndex(path for path in paths if is_image_path(Path(path.name)))
    except OSError:
        return ImageIndex(())


def _header(image: Path) -> ImageHeader | str:
    """Or why there is none."""
    try:
        header = read_header(image.read_bytes())
        return replace(header, profile=b"") if header.profile else header  # It can be large.
    except (FacepinError, OSError) as error:
        return describe(error)


def resolve(
    record: Record, folder: Path, finder: ImageFinder, options: ReadOptions, findings: list[Finding]
) -> Sample:
    """The record as a sample. One without a size is unusable, and `findings` says why.

    The record is left with the conventions that the options and its image have settled.
    """
    found = finder.find(record.image, folder) or finder.find(record.other_image_name, folder)
    image = found[0] if len(found) == 1 else folder / PureWindowsPath(record.image).as_posix()
    if len(found) == 1 and finder.is_contested(image, record.image, folder):
        topic = "one image was taken for paths in different folders: is it the right one?"
        findings.append(Finding("warning", topic, f"{record.source} {record.image} as {image}"))
    size, orientation = None, 1
    if len(found) != 1:
        problem: tuple[str, str] | None = _not_found(record.image, found)
    elif isinstance(header := finder.header(image), str):
        problem = "unreadable image", f"{image}: {header}"
    elif not (problem := _settle(record, header, options)):
        size, orientation = (header.width, header.height), header.orientation
    if problem:
        findings.append(Finding("error", problem[0], f"{record.source} {problem[1]}".rstrip()))
    return Sample(
        image,
        points_in_pixels(record.points, record, size, orientation),
        box_in_pixels(record, size, orientation),
        record.source,
        size,
        record.tps,
        hidden=record.hidden,
        scale=record.scale,
        orientation=orientation,
    )


def _not_found(name: str, found: list[Path]) -> tuple[str, str]:
    if not name:
        return "no image is named, so the landmarks belong to no picture", ""
    if found:
        return "several images have this name", f"{name}: {some(found)}"
    if re.search("[\N{REPLACEMENT CHARACTER}\udc80-\udcff]", name):
        return "image not found, as its name is not UTF-8: save the file so", name
    return "image not found (--images names the folder to look in)", name


def _settle(record: Record, header: ImageHeader, options: ReadOptions) -> tuple[str, str] | None:
    """Sets the record's units and use of EXIF. Returns the topic and detail of a conflict."""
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

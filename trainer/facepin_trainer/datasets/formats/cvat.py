"""CVAT's XML 1.1, for images and for video: skeletons, lists of points, or single named points."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from facepin_trainer.datasets.boxes import best_box
from facepin_trainer.datasets.dataset import Box, ReadOptions
from facepin_trainer.datasets.formats.parsing import (
    SOURCE,
    attribute,
    count,
    is_set,
    numbers,
    pair,
    read_xml,
)
from facepin_trainer.datasets.formats.records import (
    MISSING,
    Labels,
    RawSample,
    as_points,
    named_record,
    several_kinds,
)

_SINGLE_POINTS = "single points"


@dataclass
class _AnnotatedImage:
    name: str
    size: tuple[float, float] | None = None
    shapes: list[Element] = field(default_factory=list)


def read(path: Path, options: ReadOptions) -> Labels:
    root = read_xml(path)
    pictures = [*_images(root), *_frames(root)]
    objects = [each for picture in pictures for each in _objects(picture)]
    wanted = [(tag, label) for tag, label, _ in objects if options.wants(label)]
    # If the file has skeletons, they are the landmarks, and any loose points mark something else.
    kinds = dict.fromkeys([kind for kind in wanted if kind[0] == "skeleton"] or wanted)
    if len(kinds) > 1:
        raise several_kinds(path, (label for _, label in kinds))
    labels = Labels()
    for tag, label, record in objects:
        if (tag, label) in kinds:
            labels.records.append(record)
        else:
            labels.leave_out(record.source, f"labelled {label!r} (--label chooses)")
    for tag, label in kinds:
        if tag == "skeleton":
            parts = (each for each in root.iter("label") if each.findtext("parent") == label)
            labels.point_order = [part.findtext("name", "") for part in parts]
    return labels


def _images(root: Element) -> Iterator[_AnnotatedImage]:
    for image in root.iterfind("image"):
        picture = _AnnotatedImage(attribute(image, "name"), shapes=list(image))
        if "width" in image.attrib:
            width, height = numbers(image, "width", "height")
            picture.size = (width, height)
        yield picture


def _frames(root: Element) -> list[_AnnotatedImage]:
    """Regroups a video's tracks by frame. Each frame is named as CVAT names its exported image."""
    frames: dict[int, _AnnotatedImage] = {}
    for track in root.iterfind("track"):
        shapes = {_frame(shape): shape for shape in _shapes(track)}
        for part in track.iterfind("track"):
            for point in _shapes(part):
                if _frame(point) in shapes:
                    shapes[_frame(point)].append(point)
        for frame, shape in shapes.items():
            frames.setdefault(frame, _AnnotatedImage(f"frame_{frame:06d}")).shapes.append(shape)
    return [frames[frame] for frame in sorted(frames)]


def _shapes(track: Element) -> Iterator[Element]:
    """Yields a track's shapes, after copying the track's label and group to each."""
    for shape in track.iterfind("*[@frame]"):
        shape.attrib.update(label=track.get("label", ""), group_id=track.get("group_id", ""))
        yield shape


def _frame(shape: Element) -> int:
    return count(attribute(shape, "frame"), shape.attrib[SOURCE])


def _objects(picture: _AnnotatedImage) -> list[tuple[str, str, RawSample]]:
    """Returns the XML tag, the label and the record of each object in an image."""
    objects = []
    boxes: list[Box] = []
    singles: dict[str, list[Element]] = {}
    for shape in picture.shapes:
        source, label = shape.attrib[SOURCE], shape.get("label", "")
        if shape.tag == "box" and not is_set(shape, "outside"):
            left, top, right, bottom = numbers(shape, "xtl", "ytl", "xbr", "ybr")
            boxes.append((left, top, right, bottom))
        elif shape.tag == "skeleton":
            parts = [] if is_set(shape, "outside") else shape.findall("points")
            objects.append(("skeleton", label, _named_points_record(source, picture, parts)))
        elif shape.tag == "points" and len(points := _points(shape)) > 1:
            record = RawSample(source, picture.name, as_points(points, source))
            record.hidden = np.full(len(points), is_set(shape, "occluded"))
            objects.append(("points", label, record))
        elif shape.tag == "points":
            singles.setdefault(shape.get("group_id", ""), []).append(shape)
    for parts in singles.values():
        record = _named_points_record(parts[0].attrib[SOURCE], picture, parts)
        objects.append(("points", _SINGLE_POINTS, record))
    for _, _, record in objects:
        record.box, record.stated_size = best_box(record.points, boxes), picture.size
    return objects


def _named_points_record(source: str, picture: _AnnotatedImage, parts: list[Element]) -> RawSample:
    named = [(attribute(part, "label"), _points(part)) for part in parts]
    record = named_record(source, picture.name, named)
    record.hidden = np.array([is_set(part, "occluded") for part in parts], bool)
    return record


def _points(shape: Element) -> list[tuple[float, float]]:
    """A shape's points, which are missing if it is `outside` but kept if it is `occluded`."""
    points = [pair(text, shape.attrib[SOURCE]) for text in attribute(shape, "points").split(";")]
    return [MISSING] * len(points) if is_set(shape, "outside") else points

"""dlib's XML, as imglab writes it: named parts inside boxes. dlib ignores EXIF orientation."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from facepin.schemes import IBUG68
from facepin_trainer.datasets.coordinates import to_stored
from facepin_trainer.datasets.dataset import MODEL_LABELLED, Dataset, ReadOptions, bounds
from facepin_trainer.datasets.formats.parsing import SOURCE, attribute, is_set, numbers, read_xml
from facepin_trainer.datasets.formats.records import Labels, named_record
from facepin_trainer.datasets.points import are_numbers


def read(path: Path, options: ReadOptions) -> Labels:
    root = read_xml(path)
    labels = Labels(model_labelled=root.findtext("name") == MODEL_LABELLED)
    for image in root.iter("image"):
        for box in image.iter("box"):
            source = box.attrib[SOURCE]
            parts = [
                (attribute(part, "name"), numbers(part, "x", "y")) for part in box.iter("part")
            ]
            if is_set(box, "ignore"):
                labels.leave_out(source, "marked ignore")
            elif not options.wants(box.findtext("label", "")):
                labels.leave_out(source, "another label")
            elif not parts:
                labels.leave_out(source, "a box with no parts")
            else:
                record = named_record(source, attribute(image, "file"), parts)
                left, top, width, height = numbers(box, "left", "top", "width", "height")
                record.box = (left, top, left + width - 1, top + height - 1)
                record.exif_ignored = True
                if {"width", "height"} <= image.attrib.keys():
                    width, height = numbers(image, "width", "height")
                    record.stated_size = (width, height) if width and height else None
                labels.records.append(record)
    _drop_sorting_prefixes(labels)
    return labels


def _drop_sorting_prefixes(labels: Labels) -> None:
    """Turns names such as 03_nose back into nose, if all names have consecutive prefixes.

    dlib sorts parts as text, so `write` adds these prefixes to keep the points in order.
    """
    names = sorted({name for record in labels.records for name in record.names or ()})
    matches = [re.fullmatch(r"(\d{2,9})_(.+)", name) for name in names]
    plain = {each[0]: each[2] for at, each in enumerate(matches) if each and int(each[1]) == at}
    if len(set(plain.values())) == len(names):
        labels.point_order = list(plain.values())
        for record in labels.records:
            record.names = tuple(plain[name] for name in record.names or ())


def write(dataset: Dataset, out: Path) -> str:
    """Returns the XML text. Coordinates are rounded, because dlib accepts only whole pixels."""
    root = ElementTree.Element("dataset")
    ElementTree.SubElement(root, "name").text = dataset.origin()
    images = ElementTree.SubElement(root, "images")
    part_names = _sortable(dataset.point_names)
    for in_image in dataset.by_image().values():
        image = ElementTree.SubElement(images, "image", file=in_image[0].path_from(out.parent))
        for sample in in_image:
            upright = np.vstack([np.reshape(sample.box_or_image(), (2, 2)), sample.points])
            stored = to_stored(upright, sample.known_size, sample.orientation)
            x1, y1, x2, y2 = map(round, bounds(stored[:2]))
            place = {"top": y1, "left": x1, "width": x2 - x1 + 1, "height": y2 - y1 + 1}
            box = ElementTree.SubElement(image, "box", {key: str(place[key]) for key in place})
            for name, (x, y) in zip(part_names, stored[2:].tolist(), strict=True):
                if not math.isnan(x):
                    ElementTree.SubElement(box, "part", name=name, x=str(round(x)), y=str(round(y)))
    ElementTree.indent(root)
    declaration = "<?xml version='1.0' encoding='UTF-8'?>"
    return f"{declaration}\n{ElementTree.tostring(root, encoding='unicode')}\n"


def _sortable(names: Sequence[str]) -> list[str]:
    """Names that keep their order in dlib, which sorts them as text."""
    if list(names) == IBUG68.point_names:
        return [f"{index:02d}" for index in range(len(names))]
    if are_numbers(names) and sorted(names, key=int) == list(names):
        return [name.zfill(max(2, *map(len, names))) for name in names]
    digits = max(2, len(str(len(names))))
    return [f"{index:0{digits}d}_{name}" for index, name in enumerate(names)]

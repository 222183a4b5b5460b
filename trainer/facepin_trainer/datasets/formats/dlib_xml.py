"""dlib's XML, as imglab writes it: named parts inside boxes."""

import re
from pathlib import Path

from facepin_trainer.datasets.dataset import ReadOptions
from facepin_trainer.datasets.documents import SOURCE, attribute, is_set, numbers, read_xml
from facepin_trainer.datasets.labels import Labels, is_wanted, named_record


def read(path: Path, options: ReadOptions) -> Labels:
    labels = Labels()
    for image in read_xml(path).iter("image"):
        for box in image.iter("box"):
            source = box.attrib[SOURCE]
            parts = [
                (attribute(part, "name"), numbers(part, "x", "y")) for part in box.iter("part")
            ]
            if is_set(box, "ignore"):
                labels.leave_out(source, "marked ignore")
            elif not is_wanted(box.findtext("label", ""), options):
                labels.leave_out(source, "another label")
            elif not parts:
                labels.leave_out(source, "a box with no parts")
            else:
                record = named_record(source, attribute(image, "file"), parts)
                left, top, width, height = numbers(box, "left", "top", "width", "height")
                record.box = (left, top, left + width - 1, top + height - 1)
                labels.records.append(record)
    _drop_sorting_prefixes(labels)
    return labels


def _drop_sorting_prefixes(labels: Labels) -> None:
    """dlib sorts parts as text, so names are given a prefix to keep their order: 03_nose."""
    names = sorted({name for record in labels.records for name in record.names or ()})
    matches = [re.fullmatch(r"(\d{2,9})_(.+)", name) for name in names]
    plain = {
        match[0]: match[2] for at, match in enumerate(matches) if match and int(match[1]) == at
    }
    if len(set(plain.values())) == len(names):
        labels.point_order = list(plain.values())
        for record in labels.records:
            record.names = tuple(plain[name] for name in record.names or ())

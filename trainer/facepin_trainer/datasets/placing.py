"""Putting a file's records on their images, in our coordinates."""

from pathlib import Path, PureWindowsPath

import numpy as np

from facepin_trainer.datasets.dataset import Finding, Sample, Size
from facepin_trainer.datasets.images import ImageFinder
from facepin_trainer.datasets.labels import Record


def place(record: Record, folder: Path, finder: ImageFinder, findings: list[Finding]) -> Sample:
    """A sample without a size is unusable, and `findings` says why."""
    image = finder.find(record.image, folder) or finder.find(record.other_image_name, folder)
    size = _usable_size(record, image, finder, findings)
    if image and finder.is_contested(image, record.image, folder):
        topic = "one image was taken for paths in different folders: is it the right one?"
        findings.append(Finding("warning", topic, f"{record.source} {record.image} as {image}"))
    points, box = record.points, record.box
    if record.relative and size:
        points = points * np.array(size, np.float32)
        box = box and (box[0] * size[0], box[1] * size[1], box[2] * size[0], box[3] * size[1])
    if record.y_up:
        height = size[1] if size else 0
        points = np.column_stack([points[:, 0], height - points[:, 1]])
        box = box and (box[0], height - box[3], box[2], height - box[1])
    image = image or folder / PureWindowsPath(record.image).as_posix()
    return Sample(image, points, box, record.source, size, record.tps_fields)


def _usable_size(
    record: Record, image: Path | None, finder: ImageFinder, findings: list[Finding]
) -> Size | None:
    if not record.image:
        topic, detail = "no image is named, so the landmarks belong to no picture", ""
    elif image is None and "\N{REPLACEMENT CHARACTER}" in record.image:
        topic, detail = "image not found, as its name is not UTF-8: save the file so", record.image
    elif image is None:
        topic, detail = "image not found (--images names the folder to look in)", record.image
    elif isinstance(size := finder.size(image), str):
        topic, detail = "unreadable image", f"{image}: {size}"
    elif (stated := record.stated_size or size) != size:
        topic = "the image has been resized or turned since it was labelled"
        detail = f"{image} is {size[0]} x {size[1]}, but was {stated[0]:g} x {stated[1]:g}"
    else:
        return size
    findings.append(Finding("error", topic, f"{record.source} {detail}".rstrip()))
    return None

"""COCO keypoints: x, y, v triples, where v = 0 is missing and v = 1 is hidden but labelled."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter

from facepin_trainer.datasets.dataset import DatasetError, ReadOptions
from facepin_trainer.datasets.documents import read_json
from facepin_trainer.datasets.labels import Labels, Record, as_points, is_wanted, several_kinds


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Entry):
    id: str
    name: str = ""
    keypoints: list[str] | None = None


class _Annotation(_Entry):
    image_id: str
    category_id: str = ""
    keypoints: list[float | None] | None = None
    bbox: tuple[float, float, float, float] | tuple[()] | None = None
    iscrowd: bool | None = False


class _File(_Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


_SCHEMA = TypeAdapter(_File)


def read(path: Path, options: ReadOptions) -> Labels:
    file = read_json(path, _SCHEMA)
    images = {image.id: image for image in file.images}
    categories = {category.id: category for category in file.categories}
    unnamed = _Category(id="")
    labels = Labels()
    kinds: dict[tuple[str, ...], str] = {}
    for index, annotation in enumerate(file.annotations):
        source = f"{path}:annotations.{index}"
        category = categories.get(annotation.category_id, unnamed)
        if not is_wanted(category.name, options):
            labels.leave_out(source, "another label")
        elif annotation.iscrowd:
            labels.leave_out(source, "marked iscrowd")
        elif not annotation.keypoints:
            labels.leave_out(source, "an annotation with no keypoints")
        elif annotation.image_id not in images:
            labels.reject(source, "its image_id is not among the images")
        else:
            kinds.setdefault(tuple(category.keypoints or ()), category.name)
            labels.records.append(_record(source, annotation, images[annotation.image_id]))
    if len(kinds) > 1:
        raise several_kinds(path, kinds.values())
    labels.point_order = list(next(iter(kinds), ()))
    return labels


def _record(source: str, annotation: _Annotation, image: _Image) -> Record:
    values = np.array(annotation.keypoints, dtype=np.float64)
    if len(values) % 3:
        raise DatasetError(f"{source}: {len(values)} keypoint values are not x, y, v triples")
    triples = values.reshape(-1, 3)
    triples[~(triples[:, 2] > 0)] = np.nan
    record = Record(source, image.file_name, as_points(triples[:, :2], source))
    if annotation.bbox:
        x, y, width, height = annotation.bbox
        record.box = (x, y, x + width, y + height)
    record.stated_size = (image.width, image.height) if image.width and image.height else None
    return record

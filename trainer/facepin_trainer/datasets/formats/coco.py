"""COCO keypoints: x, y, v triples, where v is 0 for missing, 1 for occluded and 2 for visible."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter

from facepin_trainer.datasets.dataset import (
    MODEL_LABELLED,
    Dataset,
    DatasetError,
    ReadOptions,
    Sample,
)
from facepin_trainer.datasets.formats.parsing import read_json
from facepin_trainer.datasets.formats.records import Labels, RawSample, as_points, several_kinds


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


class _CocoAnnotation(_Entry):
    image_id: str
    category_id: str = ""
    keypoints: list[float | None] | None = None
    bbox: tuple[float, float, float, float] | tuple[()] | None = None
    iscrowd: bool | None = False


class _CocoFile(_Entry):
    images: list[_Image]
    annotations: list[_CocoAnnotation]
    categories: list[_Category] = []
    info: JsonValue = None


_SCHEMA = TypeAdapter(_CocoFile)


def read(path: Path, options: ReadOptions) -> Labels:
    file = read_json(path, _SCHEMA)
    images = {image.id: image for image in file.images}
    categories = {category.id: category for category in file.categories}
    unnamed = _Category(id="")
    labels = Labels(model_labelled=MODEL_LABELLED in str(file.info))
    kinds: dict[tuple[str, ...], str] = {}
    flags = []
    for index, annotation in enumerate(file.annotations):
        source = f"{path}:annotations.{index}"
        category = categories.get(annotation.category_id, unnamed)
        if not options.wants(category.name):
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
            flags.append(np.array([flag or 0 for flag in annotation.keypoints[2::3]]))
    labels.set_visibility(flags)
    if len(kinds) > 1:
        raise several_kinds(path, kinds.values())
    labels.point_order = list(next(iter(kinds), ()))
    return labels


def _record(source: str, annotation: _CocoAnnotation, image: _Image) -> RawSample:
    values = np.array(annotation.keypoints, dtype=np.float64)
    if len(values) % 3:
        raise DatasetError(f"{source}: {len(values)} keypoint values are not x, y, v triples")
    record = RawSample(source, image.file_name, as_points(values.reshape(-1, 3)[:, :2], source))
    if annotation.bbox:
        x, y, width, height = annotation.bbox
        record.box = (x, y, x + width, y + height)
    record.stated_size = (image.width, image.height) if image.width and image.height else None
    return record


def write(dataset: Dataset, out: Path) -> str:
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for image_id, in_image in enumerate(dataset.by_image().values(), start=1):
        width, height = in_image[0].known_size
        name = in_image[0].path_from(out.parent)
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        for sample in in_image:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotations.append(ids | _annotation_fields(sample))
    category = {"id": 1, "name": "object", "keypoints": dataset.point_names, "skeleton": []}
    document = {"images": images, "annotations": annotations, "categories": [category]}
    return json.dumps({"info": {"description": dataset.origin()}, **document}) + "\n"


def _annotation_fields(sample: Sample) -> dict[str, object]:
    x1, y1, x2, y2 = sample.box_or_image()
    points = zip(np.nan_to_num(sample.points).tolist(), sample.visibility(), strict=True)
    fields: dict[str, object] = {
        "keypoints": [round(value, 3) for (x, y), flag in points for value in (x, y, flag)],
        "num_keypoints": sum(flag > 0 for flag in sample.visibility()),
        "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), 3),
        "iscrowd": 0,
    }
    if sample.score is not None:
        fields["score"] = round(sample.score, 3)
    if sample.point_scores is not None:
        fields["keypoint_scores"] = [round(score, 3) for score in sample.point_scores.tolist()]
    return fields

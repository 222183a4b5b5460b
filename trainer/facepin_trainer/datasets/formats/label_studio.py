"""Label Studio's JSON export: named points in percent of the image's size."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pydantic import BaseModel, JsonValue, TypeAdapter

from facepin.imaging import IMAGE_SUFFIXES
from facepin_trainer.datasets.boxes import best_box
from facepin_trainer.datasets.dataset import Box, DatasetError, ReadOptions, first_few, group_by
from facepin_trainer.datasets.formats import parsing
from facepin_trainer.datasets.formats.records import Labels, RawSample, named_record


class _Value(BaseModel):
    x: float = float("nan")
    y: float = float("nan")
    width: float = 0
    height: float = 0
    keypointlabels: list[str] = []


class _Result(BaseModel):
    type: parsing.Keyword
    id: str | int | None = None
    parentID: str | int | None = None
    value: _Value = _Value()
    original_width: float = 0
    original_height: float = 0
    image_rotation: float | None = 0


class _TaskAnnotation(BaseModel):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, JsonValue]
    annotations: list[_TaskAnnotation] = []


_READ_TYPES = {"keypointlabels", "rectanglelabels", "rectangle", "relation"}
_SCHEMA = TypeAdapter(list[_Task])


def read(path: Path, options: ReadOptions) -> Labels:
    if '"result"' not in parsing.read_text(path):
        raise DatasetError(f"{path} looks like Label Studio's JSON-MIN: export it as JSON")
    labels = Labels(point_order=_configured_order(path.parent))
    for index, task in enumerate(parsing.read_json(path, _SCHEMA)):
        source = f"{path}:task {index + 1}"
        done = [annotation for annotation in task.annotations if not annotation.was_cancelled]
        if len(done) > 1:
            topic = "annotated more than once: the ground truth, or else the last, is read"
            labels.note(source, topic)
        results = max(reversed(done), key=lambda each: each.ground_truth).result if done else []
        if not any(result.type == "keypointlabels" for result in results):
            labels.leave_out(source, "no keypoints" if done else "cancelled or not annotated")
        elif any((result.image_rotation or 0) % 360 for result in results):
            labels.reject(source, "labelled on a rotated view (image_rotation): turn it back")
        else:
            labels.records += _records(source, _image_name(task), results)
            if others := {result.type for result in results} - _READ_TYPES:
                labels.note(f"{source} {first_few(sorted(others))}", "other results were not read")
    return labels


def is_config(path: Path) -> bool:
    """Whether a file is a Label Studio labelling configuration with keypoints."""
    return "<keypointlabels" in parsing.read_text(path).lower()


def _configured_order(folder: Path) -> list[str] | None:
    """The order of the points, from a labelling configuration in `folder`, if there is one."""
    config = next(filter(is_config, sorted(folder.glob("*.[Xx][Mm][Ll]"))), None)
    if config is None:
        return None
    listed = [label for group in parsing.read_xml(config).iter("keypointlabels") for label in group]
    listed = [label for label in listed if label.tag == "label"]
    listed.sort(
        key=lambda label: parsing.count(label.get("model_index", "0"), label.attrib[parsing.SOURCE])
    )
    return [parsing.attribute(label, "value") for label in listed]


def _image_name(task: _Task) -> str:
    """Extracts the image's path from the task's URL. Nothing is downloaded."""
    for value in task.data.values():
        name = unquote(str(value).split("?d=")[-1].split("?")[0])
        if PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES:
            return name
    return ""


def _records(source: str, image: str, results: list[_Result]) -> list[RawSample]:
    """A record for each rectangle that is the parent of points, and one for the other points."""
    boxes = {each.id: _box(each) for each in results if each.type.startswith("rectangle")}
    keypoints = [result for result in results if result.type == "keypointlabels"]
    if not all(point.original_width and point.original_height for point in keypoints):
        raise DatasetError(f"{source}: a point has no original_width or original_height")
    groups = group_by(keypoints, lambda point: point.parentID if point.parentID in boxes else None)
    records = []
    for parent, points in groups.items():
        named = [("".join(point.value.keypointlabels[:1]), _box(point)[:2]) for point in points]
        record = named_record(source, image, named)
        # Label Studio puts eight random hex digits before the name of an uploaded file.
        record.other_image_name = re.sub(r"^[0-9a-f]{8}-", "", PurePosixPath(image).name)
        record.box = best_box(record.points, boxes.values()) if parent is None else boxes[parent]
        record.stated_size = (points[0].original_width, points[0].original_height)
        records.append(record)
    return records


def _box(result: _Result) -> Box:
    """A result's rectangle in pixels. For a keypoint, the first corner is the point."""
    x_scale, y_scale = result.original_width / 100, result.original_height / 100
    left, top = result.value.x * x_scale, result.value.y * y_scale
    return left, top, left + result.value.width * x_scale, top + result.value.height * y_scale

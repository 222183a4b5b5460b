"""labelme: a JSON file for each image, with a named shape for each point."""

from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter

from facepin_trainer.datasets.boxes import best_box
from facepin_trainer.datasets.dataset import ReadOptions, bounds, first_few, group_by
from facepin_trainer.datasets.formats.parsing import Keyword, read_json
from facepin_trainer.datasets.formats.records import Labels, as_points, named_record


class _Shape(BaseModel):
    label: str = Field(coerce_numbers_to_str=True)
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: Keyword | None = None
    group_id: int | str | None = None


class _LabelmeFile(BaseModel):
    shapes: list[_Shape]
    imagePath: str = ""
    imageWidth: float | None = None
    imageHeight: float | None = None


_SCHEMA = TypeAdapter(_LabelmeFile)


def read(path: Path, options: ReadOptions) -> Labels:
    file = read_json(path, _SCHEMA)
    groups = group_by(file.shapes, lambda shape: shape.group_id)
    labels = Labels()
    for group, shapes in groups.items():
        named = [(shape.label, shape.points) for shape in shapes if shape.shape_type == "point"]
        if not named:
            continue
        source = str(path) if group is None else f"{path}:group {group}"
        record = named_record(source, file.imagePath or path.stem, named)
        record.other_image_name = path.stem
        if len(named) > 1 and len(set(record.names or ())) == 1:
            # If all points have the same label, they are identified by the order of clicking.
            record.names = None
        rectangles = [shape for shape in shapes if shape.shape_type == "rectangle"] or [
            shape for shape in groups.get(None, []) if shape.shape_type == "rectangle"
        ]
        record.box = best_box(
            record.points, (bounds(as_points(shape.points, source)) for shape in rectangles)
        )
        if file.imageWidth and file.imageHeight:
            record.stated_size = (file.imageWidth, file.imageHeight)
        labels.records.append(record)
    kinds = {shape.shape_type or "polygon" for shape in file.shapes}
    if not labels.records:
        labels.leave_out(
            str(path), f"no points, only {first_few(sorted(kinds))}" if kinds else "no shapes"
        )
    elif others := kinds - {"point", "rectangle"}:
        labels.note(f"{path} {first_few(sorted(others))}", "shapes other than points were not read")
    return labels

"""YOLO pose: a YAML file, and one label file for each image, in fractions of the image's size."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from facepin.errors import describe
from facepin.geometry import Array
from facepin.io.paths import absolute
from facepin_trainer.datasets.dataset import DatasetError, ReadOptions
from facepin_trainer.datasets.formats.parsing import count, number, read_lines, read_text
from facepin_trainer.datasets.formats.records import (
    Labels,
    RawSample,
    as_points,
    of_split,
    split_note,
)

# A label file such as labels/train/1.txt is at most this many levels below the YAML file's folder.
_LEVELS_BELOW_YAML = 3
_LABEL_LINE = re.compile(r"\s*\d+(?:[ \t]+[-+\d.e]+){4,}")


class _YoloConfig(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    kpt_shape: tuple[PositiveInt, Literal[2, 3]]
    path: str | None = None
    train: str | list[str] | None = None
    test: str | list[str] | None = None
    flip_idx: list[int] | None = None
    names: dict[int, str | None] | list[str] | None = None
    kpt_names: dict[int, list[str]] = {}


def lies_in_data_set(path: Path) -> bool:
    """Whether this is a split or a label file, such as labels/val, below a data set's YAML file."""
    near = {part.lower() for part in path.absolute().parts[-_LEVELS_BELOW_YAML:]}
    is_part = bool(near & {"labels", "images"}) or (path / "labels").is_dir()
    return is_part and (path.is_dir() or path.suffix == ".txt") and _yaml_above(path) is not None


def read(path: Path, options: ReadOptions) -> Labels:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    config_file = path if is_yaml else _yaml_above(path) or path
    config = _read_config(config_file)
    labels = Labels(point_order=next(iter(config.kpt_names.values()), None))
    stated = config_file.parent / (config.path or "")
    top = (stated if stated.is_dir() else config_file.parent).absolute()
    root = top if is_yaml else _replace_folder(path.absolute(), "images", "labels")
    # A part that is listed under both keys is meant for training, so `train` comes last.
    declared = dict.fromkeys(_listed_labels(config.test, top), "test")
    declared |= dict.fromkeys(_listed_labels(config.train, top), "train")

    def split_of(file: Path) -> str:
        """The key that lists a label file or its folder, and the names of any folders below."""
        stem = _normalised(file).with_suffix("")
        part = next(filter(declared.__contains__, (stem, *stem.parents)), root)
        return f"{declared.get(part, '')} {os.path.relpath(stem.parent, part)}"

    files, left = of_split(label_files(root) if root.is_dir() else [path], split_of, options)
    labels.findings += split_note((file.parent for file in left), options)
    visibility = []
    names = config.names or []
    classes = names if isinstance(names, dict) else dict(enumerate(names))
    for file in files:
        image = str(_replace_folder(file.absolute(), "labels", "images").with_suffix(""))
        lines = read_lines(file)
        if not lines:
            labels.note(str(file), "an empty label file, which means that there is no object")
        for source, line in lines:
            kind, *fields = line.split()
            if kind.startswith("#"):
                continue
            if options.wants(kind) or options.wants(classes.get(count(kind, source)) or ""):
                record, flags = _record(source, image, fields, *config.kpt_shape)
                labels.records.append(record)
                visibility.append(flags)
            else:
                labels.leave_out(source, "another label")
    labels.set_visibility(visibility)
    labels.mirror_pairs = _mirror_pairs(path, config)
    return labels


def refuse_without_points(path: Path, files: Iterable[Path]) -> None:
    """Explains why `path` cannot be read, if `files` are YOLO labels without a kpt_shape."""
    texts = (read_text(file) for file in files if file.suffix.lower() == ".txt" and file.is_file())
    if line := next(filter(None, map(_LABEL_LINE.match, texts)), None):
        raise DatasetError(
            f"{path} is a YOLO set with boxes only: training needs keypoints, as in YOLO pose"
            if len(line[0].split()) == 5
            else f"{path} has YOLO labels, but no YAML file with kpt_shape says that they are "
            "keypoints: add one if they are; outlines cannot be read"
        )


def _listed_labels(entries: str | list[str] | None, top: Path) -> list[Path]:
    """The label folders, and label files without their suffix, that a key such as `test` lists.

    An entry is a folder of images, or a text file that names an image on each line.
    """
    listed = []
    for entry in [entries] if isinstance(entries, str) else entries or []:
        found = _locate(entry, top)
        if found and found.is_file():
            images = (_locate(line, found.parent) for _, line in read_lines(found))
            listed += [image.with_suffix("") for image in images if image]
        elif found:
            listed.append(found)
    return [_replace_folder(_normalised(each), "images", "labels") for each in listed]


def _locate(name: str, folder: Path) -> Path | None:
    """Finds the longest end of a path that exists in `folder`, or whose labels do.

    Paths are often those of another machine, and Roboflow starts them with a wrong "../".
    """
    parts = [part for part in re.split(r"[/\\]", name.strip()) if part not in ("", "..")]
    for start in range(len(parts)):
        if start and parts[start:] == ["images"]:
            break  # This would stand for every split.
        path = folder.joinpath(*parts[start:])
        if any(map(os.path.exists, (path, _replace_folder(path, "images", "labels")))):
            return path
    return None


def _normalised(path: Path) -> Path:
    return Path(absolute(path))


def _yaml_above(path: Path) -> Path | None:
    for folder in path.absolute().parents[:_LEVELS_BELOW_YAML]:
        for file in sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")]):
            if re.search(r"^kpt_shape\s*:", read_text(file), re.MULTILINE):
                return file
    return None


def _read_config(path: Path) -> _YoloConfig:
    try:
        return _YoloConfig.model_validate(yaml.safe_load(read_text(path)))
    except yaml.YAMLError as error:
        raise DatasetError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        raise DatasetError(f"{path}: {describe(error)}") from None


def _mirror_pairs(path: Path, config: _YoloConfig) -> list[tuple[int, int]] | None:
    partners, points = config.flip_idx or [], list(range(config.kpt_shape[0]))
    if partners and (sorted(partners) != points or [partners[at] for at in partners] != points):
        raise DatasetError(f"{path}: flip_idx must swap the {len(points)} points in pairs")
    # Tools write the identity (0, 1, 2 ...) when the pairs are unknown, so that declares no pairs.
    return [(point, partner) for point, partner in enumerate(partners) if point < partner] or None


def label_files(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.absolute().rglob("[!.]*.[Tt][Xx][Tt]")
        if "labels" in map(str.lower, file.parts[-_LEVELS_BELOW_YAML:])
        and file.name != "classes.txt"
    )


def _replace_folder(path: Path, old: str, new: str) -> Path:
    """The path with the last folder named `old` renamed."""
    parts = list(path.parts)
    for index in reversed(range(max(0, len(parts) - _LEVELS_BELOW_YAML), len(parts))):
        if parts[index].lower() == old:
            parts[index] = new
            break
    return Path(*parts)


def _record(
    source: str, image: str, fields: list[str], points: int, per_point: int
) -> tuple[RawSample, Array]:
    """Parses the numbers of one line into a record and its visibility flags.

    With two values for each point there are no flags, and a point is missing if it is at (0, 0) or
    has a negative coordinate.
    """
    if len(fields) != 4 + points * per_point:
        hint = "; it is a box without keypoints" if len(fields) == 4 else ""
        raise DatasetError(
            f"{source}: kpt_shape [{points}, {per_point}] needs a class and "
            f"{4 + points * per_point} numbers, not {len(fields)}{hint}"
        )
    x, y, width, height, *values = (number(text, source) for text in fields)
    rows = np.reshape(values, (points, per_point))
    flags = rows[:, 2] if per_point == 3 else (rows >= 0).all(axis=1) & rows.any(axis=1)
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    record = RawSample(source, image, as_points(rows[:, :2], source), box=box, units="fractions")
    return record, np.asarray(flags)

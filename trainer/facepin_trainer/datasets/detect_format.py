"""Detecting a file's annotation format from its content, and choosing a folder's files to read."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from facepin.imaging import IMAGE_SUFFIXES
from facepin_trainer.datasets.dataset import DatasetError, Finding, ReadOptions, first_few, group_by
from facepin_trainer.datasets.formats import (
    coco,
    cvat,
    deeplabcut,
    dlib_xml,
    label_studio,
    labelme,
    pts,
    table,
    tps,
    wflw,
    yolo_pose,
)
from facepin_trainer.datasets.formats.parsing import read_text
from facepin_trainer.datasets.formats.records import Labels, of_split, split_note


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Path, ReadOptions], Labels]
    signature: str
    """A regular expression that identifies the format. Formats are tried in their listed order."""
    whole_set: bool = False
    """True if one file holds a whole data set, so a second is probably a test set or a copy."""


PTS = Format("iBUG .pts", pts.read, r"\bn_points\b|^version\s*:\s*1\b")
TPS = Format("TPS", tps.read, r"^[ \t]*lm3?[ \t]*=")
YOLO = Format("YOLO pose", yolo_pose.read, r"^kpt_shape\s*:", whole_set=True)
LABELME = Format("labelme", labelme.read, r'"shapes"\s*:')
TABLE = Format("CSV", table.read, "")
_XML = (
    Format("dlib XML", dlib_xml.read, r"<dataset[\s>]", whole_set=True),
    Format("CVAT", cvat.read, r"<annotations[\s>]", whole_set=True),
)
_JSON = (
    LABELME,
    Format("Label Studio", label_studio.read, r'"(result|keypointlabels)"\s*:', whole_set=True),
    Format("COCO", coco.read, r'"annotations"\s*:', whole_set=True),
)
_TEXT = (
    TPS,
    PTS,
    Format("DeepLabCut", deeplabcut.read, r'^[ \t"]*bodyparts\b'),
    Format("WFLW", wflw.read, r"^[ \t]*(?:[-+\d.,e]+[ \t]+){206}.*\.[a-z]{3}", whole_set=True),
)
_BY_SUFFIX = {
    ".xml": _XML,
    ".json": _JSON,
    ".yaml": (YOLO,),
    ".yml": (YOLO,),
    ".txt": _TEXT,
    ".csv": _TEXT,
    ".tsv": _TEXT,
}
_KNOWN_BY_SUFFIX = {".pts": PTS, ".tps": TPS}
_FORMAT_NAMES = (
    "iBUG .pts, dlib XML, COCO keypoints, TPS, CSV, DeepLabCut, WFLW, CVAT, Label Studio, "
    "labelme and YOLO pose"
)


def detect_formats(path: Path) -> dict[Path, Format]:
    """Returns the format of a file, or of each annotation file in a folder."""
    if yolo_pose.lies_in_data_set(path):
        return {path: YOLO}
    if path.is_dir():
        return _detect_in_folder(path)
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        raise DatasetError(f"{path} is an image: give its annotation file, or the folder")
    if suffix in (".xlsx", ".xls", ".ods", ".h5", ".zip", ".mat"):
        raise DatasetError(f"{path}: {suffix} files are not read: unpack it, or save it as CSV")
    if found := _format_of(path, _BY_SUFFIX.get(suffix, (*_XML, *_JSON, *_TEXT))):
        return {path: found}
    is_yaml = suffix in (".yaml", ".yml")
    yolo_pose.refuse_without_points(path, yolo_pose.label_files(path.parent) if is_yaml else [path])
    if suffix in (".xml", ".json", ".yaml", ".yml"):
        if label_studio.is_config(path):
            raise DatasetError(
                f"{path} is a Label Studio configuration and holds no landmarks: "
                "give the JSON export, and keep this file beside it"
            )
        raise DatasetError(
            f"{path} holds no landmarks in a known format: those are {_FORMAT_NAMES}"
        )
    return {path: TABLE}


def _format_of(path: Path, candidates: tuple[Format, ...]) -> Format | None:
    if certain := _KNOWN_BY_SUFFIX.get(path.suffix.lower()):
        return certain
    text = read_text(path) if candidates else ""
    flags = re.IGNORECASE | re.MULTILINE
    return next((each for each in candidates if re.search(each.signature, text, flags)), None)


def _detect_in_folder(folder: Path) -> dict[Path, Format]:
    files = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    formats = {file: PTS for file in files if file.suffix.lower() == ".pts"}
    for file in () if formats else files:
        candidates = _BY_SUFFIX.get(file.suffix.lower(), ())
        if kind := _format_of(file, candidates):
            formats[file] = kind
        elif candidates is _TEXT and table.has_landmark_columns(file):
            formats[file] = TABLE
    if not formats:
        yolo_pose.refuse_without_points(folder, files)
        tables = [file for file in files if file.suffix.lower() == ".csv"]
        if len(tables) == 1:
            # Assume that the only CSV file holds the labels. Its reader then says what it lacks.
            return {tables[0]: TABLE}
        raise DatasetError(
            f"{folder} has no annotation files; the known formats are {_FORMAT_NAMES}"
        )
    return formats


def files_of_split(
    folder: Path, formats: Mapping[Path, Format], options: ReadOptions
) -> tuple[list[Path], list[Finding]]:
    """The files of the split that `options` asks for, and a note on each part that is left out."""

    def split_of(file: Path) -> Path:
        """The path that may say "test": the folder, if the file is named after its image."""
        return file.parent if formats[file] in (PTS, LABELME) else file

    chosen, left = of_split(formats, lambda file: os.path.relpath(split_of(file), folder), options)
    return chosen, split_note(map(split_of, left), options)


def only_format(folder: Path, formats: Mapping[Path, Format], chosen: list[Path]) -> Format:
    """The format of the `chosen` files. Raises DatasetError if they are not one set of labels."""
    kind, *others = dict.fromkeys(formats[file] for file in chosen)
    side_by_side = max(Counter(file.parent for file in chosen).values()) > 1
    if others or (kind.whole_set and side_by_side):
        by_format = group_by(chosen, formats.__getitem__).values()
        listed = first_few(file for files in by_format for file in files[:3])
        raise DatasetError(f"{folder} has several sets of labels ({listed}): name those to read")
    return kind

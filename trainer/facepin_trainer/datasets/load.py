"""Reading annotation files and folders into one data set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facepin.io.tables import TableError
from facepin.schemes import IBUG68
from facepin_trainer.datasets import boxes, points
from facepin_trainer.datasets.conventions import check_conventions
from facepin_trainer.datasets.coordinates import drop_placeholders
from facepin_trainer.datasets.dataset import (
    Dataset,
    DatasetError,
    Finding,
    ReadOptions,
    Sample,
    first_few,
)
from facepin_trainer.datasets.detect_format import (
    PTS,
    Format,
    detect_formats,
    files_of_split,
    only_format,
)
from facepin_trainer.datasets.formats.records import Labels, RawSample
from facepin_trainer.datasets.formats.tps import append_curves
from facepin_trainer.datasets.images import ImageFinder, resolve
from facepin_trainer.shapes import as_complex, is_ibug68, mean_of_present, radius

_DEFAULTS = ReadOptions()
# Data still counts as one object per image if under this share of its samples are a second object,
# since a few records may simply name the wrong image.
_MAX_SHARE_OF_SECOND_OBJECTS = 0.05
_MIN_RECORDS_CHECKED_ALONE = 6


class _LabelSource(NamedTuple):
    """A file or folder that the user named, with the files that were read from it."""

    path: Path
    kind: Format
    files: dict[Path, Labels]
    findings: list[Finding]


def read_dataset(paths: Sequence[Path], options: ReadOptions = _DEFAULTS) -> Dataset:
    """Reads annotation files or folders as one data set.

    A file that cannot be parsed raises DatasetError. A problem with a single sample is listed in
    the data set's `findings` instead.
    """
    if options.images and not options.images.is_dir():
        raise DatasetError(f"--images {options.images}: no such folder")
    sources = [_read_source(Path(path), options) for path in paths]
    files = [labels for source in sources for labels in source.files.values()]
    append_curves([record for labels in files for record in labels.records], options.curve_points)
    finder = ImageFinder(options.images)
    dataset = points.merge([part for source in sources for part in _parts(source, options, finder)])
    if options.skip_bad:
        dataset = _without_bad_samples(dataset)
    dataset = replace(dataset, model_labelled=all(labels.model_labelled for labels in files))
    dataset = _with_scheme(dataset)
    if options.points is not None:
        dataset = points.select_points(
            dataset, points.choose_points(options.points, dataset.point_names)
        )
    return dataset


def _read_source(path: Path, options: ReadOptions) -> _LabelSource:
    if path.stat().st_size == 0 and path.is_file():
        raise DatasetError(f"{path} is empty")
    formats = detect_formats(path)
    files, findings = files_of_split(path, formats, options)
    read = cache(lambda file: _read_file(formats[file], file, options, alone=len(files) == 1))
    if any(read(file).model_labelled for file in files):
        # Look in every split, or predictions named test.csv would pass for the test split.
        by_people = {file: formats[file] for file in formats if not read(file).model_labelled}
        if by_people:
            files, findings = files_of_split(path, by_people, options)
            topic = "a model's guesses were not read (give their file on its own to read it)"
        else:
            topic = "these points are a model's guesses"
        findings += [Finding("note", topic, str(file)) for file in formats if file not in by_people]
    kind = only_format(path, formats, files)
    return _LabelSource(path, kind, {file: read(file) for file in files}, findings)


def _parts(
    source: _LabelSource, options: ReadOptions, finder: ImageFinder
) -> Iterator[tuple[Path, Dataset]]:
    """Yields (path, data set) for each group of the source's files that declare the same points."""
    findings = source.findings
    groups: dict[tuple[object, ...], dict[Path, Labels]] = {}
    for file, labels in source.files.items():
        drop_placeholders(labels)
        findings += labels.findings
        if labels.records:
            declared = (labels.y_axis_assumed, *(labels.point_order or ()))
            groups.setdefault(declared, {})[file] = labels
    if not groups:
        raise _no_landmarks_error(source.path, findings)
    for group in groups.values():
        name = source.path if len(groups) == 1 else next(iter(group))
        yield name, _part(name, source.kind, group, options, finder, findings)
        findings = []


def _part(
    path: Path,
    kind: Format,
    files: dict[Path, Labels],
    options: ReadOptions,
    finder: ImageFinder,
    findings: list[Finding],
) -> Dataset:
    """Builds one data set, with images and boxes, from files that declare the same points."""
    first = next(iter(files.values()))
    all_records = [record for labels in files.values() for record in labels.records]
    order = points.PointOrder(all_records, first.point_order)
    by_boxes_file: dict[Path | None, list[Sample]] = {}
    labelled: dict[Path, list[tuple[RawSample, Sample]]] = {}
    boxes_file_in = cache(lambda folder: _boxes_file(folder, kind, options))
    for file, labels in files.items():
        records = list(filter(None, (order.arrange(each, findings) for each in labels.records)))
        resolved = [resolve(each, file.parent, finder, options, findings) for each in records]
        by_boxes_file.setdefault(boxes_file_in(file.parent), []).extend(resolved)
        # Conventions are checked file by file, but small files are pooled to give enough evidence.
        checked_as = file if len(records) >= _MIN_RECORDS_CHECKED_ALONE else path
        labelled.setdefault(checked_as, []).extend(zip(records, resolved, strict=True))
    samples = [
        replace(sample, box=None) if options.boxes in boxes.NOT_FILES else sample
        for file, resolved in by_boxes_file.items()
        for sample in (boxes.with_boxes_from(file, resolved, findings) if file else resolved)
    ]
    if not samples:
        raise _no_landmarks_error(path, findings)
    for checked_as, together in labelled.items():
        findings += check_conventions(checked_as, first, together, options)
    whole_image = _is_whole_image(samples, kind, options)
    samples = [
        replace(each, box=None) if whole_image else boxes.checked(each, findings)
        for each in samples
    ]
    dataset = Dataset(samples, order.names, first.mirror_pairs, whole_image, findings=findings)
    return replace(dataset, formats=(kind.name,), files=(*files, *filter(None, by_boxes_file)))


def _read_file(kind: Format, file: Path, options: ReadOptions, alone: bool) -> Labels:
    """Reads one file. Among several, its error becomes a finding, so that all get listed."""
    try:
        return kind.read(file, options)
    except (DatasetError, TableError) as error:
        if alone:
            raise
        return Labels(findings=[Finding("error", "unreadable annotation file", str(error))])


def _no_landmarks_error(path: Path, findings: list[Finding]) -> DatasetError:
    reasons = {finding.topic: finding.detail for finding in reversed(findings)}
    why = first_few(f"{topic}, at {detail}" for topic, detail in reasons.items())
    return DatasetError(f"{path} holds no usable 2-D landmarks" + (f" ({why})" if why else ""))


def _boxes_file(folder: Path, kind: Format, options: ReadOptions) -> Path | None:
    if options.boxes is None:
        return boxes.usual_boxes_file(folder) if kind is PTS else None
    if options.boxes in boxes.NOT_FILES:
        return None
    return boxes.find_boxes_file(options.boxes, folder)


def _is_whole_image(samples: list[Sample], kind: Format, options: ReadOptions) -> bool:
    """Whether each image shows one object and has no real box, so the model should need none."""
    if options.boxes:
        return options.boxes == boxes.WHOLE_IMAGE
    if kind is PTS or not all(each.box is None or boxes.covers_image(each) for each in samples):
        return False
    # Two shapes in one image are separate objects, unless they overlap and so are duplicate labels.
    shapes = as_complex(np.stack([sample.points for sample in samples]))
    first: dict[Path, int] = {}
    firsts = [
        first.setdefault(each.image, at) if each.size else at for at, each in enumerate(samples)
    ]
    is_elsewhere = np.abs(mean_of_present(shapes - shapes[firsts])) > radius(shapes)
    return bool(is_elsewhere.mean() < _MAX_SHARE_OF_SECOND_OBJECTS)


def _without_bad_samples(dataset: Dataset) -> Dataset:
    usable = [sample for sample in dataset.samples if sample.size]
    if not usable:
        return dataset
    findings = [
        Finding("warning", f"left out: {finding.topic}", finding.detail)
        if finding.severity == "error" and finding.skippable
        else finding
        for finding in dataset.findings
    ]
    return replace(dataset, samples=usable, findings=findings)


def _with_scheme(dataset: Dataset) -> Dataset:
    """Adds iBUG's point names and mirror pairs, if the shapes are faces with its 68 points."""
    if not is_ibug68(dataset.shapes()):
        return dataset
    names = IBUG68.point_names if points.are_numbers(dataset.point_names) else dataset.point_names
    pairs = list(IBUG68.mirror_pairs)
    return replace(dataset, point_names=list(names), mirror_pairs=pairs, scheme=IBUG68)

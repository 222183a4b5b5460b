"""Running all checks on a data set, and describing the results for the user."""

import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from facepin_trainer.checks.duplicates import image_identities
from facepin_trainer.checks.mirroring import check_declared_pairs
from facepin_trainer.checks.outliers import find_outliers
from facepin_trainer.checks.sides import is_two_sided, one_sided
from facepin_trainer.datasets import Dataset, DatasetError, Finding, Sample
from facepin_trainer.datasets.dataset import bounds, first_few, group_by, printable
from facepin_trainer.shapes import as_complex, mean_of_present, radius

_SEVERITIES = ("error", "warning", "note")
_EXAMPLES = 5
_MIN_SAMPLES_FOR_CONSTANT = 5
# Two shapes in one image are the same object if their points are this close on average, as a
# fraction of the shape's radius.
_SAME_OBJECT = 0.1
_MAX_OBJECTS_COMPARED = 200


def require_usable(dataset: Dataset, stream: TextIO | None = None) -> None:
    """Prints a summary of the data and its findings. Raises DatasetError if any is an error."""
    findings = check(dataset)
    print(describe(dataset), *describe_findings(findings), sep="\n", file=stream or sys.stderr)
    raise_for_errors(findings)


def raise_for_errors(findings: Iterable[Finding]) -> None:
    if errors := [finding for finding in findings if finding.severity == "error"]:
        first = errors[0]
        more = f", and {len(errors) - 1} more errors" if len(errors) > 1 else ""
        can_skip = all(error.skippable for error in errors)
        advice = ". Mend this, or leave such samples out with --skip-bad" if can_skip else ""
        raise DatasetError(printable(f"{first.detail}: {first.topic}{more}{advice}"))


def check(dataset: Dataset) -> list[Finding]:
    """Returns the findings of reading and of all checks, with the errors first."""
    findings = [
        *dataset.findings,
        *_missing_points(dataset),
        *_constant_points(dataset),
        *check_declared_pairs(dataset),
        *_outlier_shapes(dataset),
        *(finding for sample in dataset.samples for finding in _off_the_image(sample)),
        *_duplicates(dataset),
    ]
    return sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))


def describe(dataset: Dataset) -> str:
    samples = dataset.samples
    images = len({sample.image for sample in samples if sample.size})
    boxes = sum(sample.box is not None for sample in samples)
    missing = int(np.isnan(dataset.shapes()[..., 0]).sum())
    hidden = sum(int(sample.hidden.sum()) for sample in samples if sample.hidden is not None)
    if dataset.whole_image:
        start = "none, so each sample is a whole image"
    else:
        start = f"{boxes:,} given, {len(samples) - boxes:,} from the points"
    scheme = f" in the {dataset.scheme.name} scheme" if dataset.scheme else ""
    return (
        f"Read {', '.join(dataset.formats)}\n"
        f"  samples: {len(samples):,}\n"
        f"  images found: {images:,}\n"
        f"  points: {len(dataset.point_names)}{scheme} ({first_few(dataset.point_names)})\n"
        f"  missing points: {missing:,}\n"
        + (f"  hidden points: {hidden:,}\n" if hidden else "")
        + f"  boxes: {start}"
    )


def describe_findings(findings: Iterable[Finding], *, every: bool = False) -> list[str]:
    """Formats findings as lines: each topic with its count and a few examples, or `every` one."""
    topics = group_by(findings, lambda finding: (finding.severity, finding.topic))
    lines = []
    for (severity, topic), of_topic in topics.items():
        shown = of_topic if every else of_topic[:_EXAMPLES]
        lines += [
            f"{severity}: {topic} ({len(of_topic):,})",
            *(f"  {each.detail}" for each in shown),
        ]
        if len(shown) < len(of_topic):
            lines.append(f"  and {len(of_topic) - len(shown):,} more (check --all lists them)")
    return [printable(line) for line in lines]


def print_findings(findings: Iterable[Finding], *, every: bool = False) -> None:
    for line in describe_findings(findings, every=every):
        print(line, file=sys.stderr)


def _missing_points(dataset: Dataset) -> Iterator[Finding]:
    present = ~np.isnan(dataset.shapes()[..., 0])
    for name, is_present in zip(dataset.point_names, present.T, strict=True):
        if not is_present.any():
            topic = "a point that no sample has cannot be learnt (--points chooses the others)"
            yield Finding("error", topic, f"point {name}", skippable=False)
        elif is_present.mean() <= 0.1:
            first = dataset.samples[is_present.argmax()].source
            detail = f"{first} {name!r} is in {is_present.sum()} of {len(present)} samples"
            yield Finding("warning", "a rare point: is its name misspelt?", detail)


def _constant_points(dataset: Dataset) -> Iterator[Finding]:
    shapes = dataset.shapes()
    is_constant = (np.fmin.reduce(shapes) == np.fmax.reduce(shapes)).all(axis=1)
    is_constant &= (~np.isnan(shapes[..., 0])).sum(axis=0) >= _MIN_SAMPLES_FOR_CONSTANT
    for point in np.flatnonzero(is_constant).tolist():
        topic = "a point that never moves: is it a landmark? (--points chooses the others)"
        yield Finding("warning", topic, f"point {dataset.point_names[point]}")


def _off_the_image(sample: Sample) -> Iterator[Finding]:
    if sample.size is None:
        return
    # Allow one pixel of slack, because tools count pixels from either 0 or 1.
    outside = int(((sample.points < -1) | (sample.points > sample.size)).any(axis=1).sum())
    if outside:
        detail = f"{sample.source} has {outside} outside {sample.size[0]} x {sample.size[1]}"
        yield Finding("warning", "points outside the image", detail, sample=sample)
    x1, y1, x2, y2 = bounds(sample.points)
    if (box := sample.box) and (x2 < box[0] or x1 > box[2] or y2 < box[1] or y1 > box[3]):
        topic = "the box is not where the points are"
        yield Finding("warning", topic, sample.source, sample=sample)


def _duplicates(dataset: Dataset) -> Iterator[Finding]:
    shapes = as_complex(dataset.shapes())
    tolerance = _SAME_OBJECT * radius(shapes)
    earlier: dict[str, list[int]] = {}
    for index, image in enumerate(image_identities(dataset.samples)):
        sample = dataset.samples[index]
        others = earlier.setdefault(image, [])
        if sample.size and (recent := others[-_MAX_OBJECTS_COMPARED:]):
            distances = mean_of_present(np.abs(shapes[recent] - shapes[index]))
            gaps = np.nan_to_num(distances, nan=np.inf)
            if dataset.whole_image or gaps.min() <= tolerance[index]:
                detail = f"{sample.source} repeats {dataset.samples[recent[gaps.argmin()]].source}"
                topic = "duplicates: one object labelled twice"
                yield Finding("warning", topic, detail, sample=sample)
        others.append(index)


def _outlier_shapes(dataset: Dataset) -> Iterator[Finding]:
    shapes = dataset.shapes()
    if is_two_sided(dataset):
        turned = one_sided(dataset)
        shapes, count = turned.shapes(), sum(each.is_flipped for each in turned.samples)
        topic = "the object lies either side up, so a model will look for both sides"
        yield Finding("note", topic, f"{count} of {len(shapes)} samples mirror the others")
    for outlier in find_outliers(shapes):
        sample = dataset.samples[outlier.sample]
        names = " and ".join(dataset.point_names[point] for point in outlier.points)
        why = {
            "mirrored": "seems mirrored, or has left and right swapped",
            "swapped": f"seems to have points {names} swapped",
            "far": f"has point {names} out of place",
        }[outlier.kind]
        detail = f"{sample.source} ({sample.image.name}) {why}"
        yield Finding("warning", "shapes far from the rest", detail, sample=sample)

"""Labels new images with a trained model, for `facepin-trainer predict`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from facepin.aligner import whole_image_box
from facepin.batch.job import FileAligner
from facepin.batch.runner import map_images
from facepin.errors import FacepinError, ImageError
from facepin.imaging import find_images, read_header
from facepin_trainer.datasets import Box, Dataset, Finding, ReadOptions, Sample
from facepin_trainer.datasets.boxes import boxes_by_image, find_boxes_file, usual_boxes_file
from facepin_trainer.datasets.coordinates import drop_placeholders, in_pixels
from facepin_trainer.datasets.dataset import group_by, printable
from facepin_trainer.datasets.formats import tps
from facepin_trainer.datasets.formats.records import Labels, RawSample
from facepin_trainer.datasets.images import ImageFinder


@dataclass(frozen=True)
class PredictionJob:
    """One image to label."""

    image: Path
    boxes: list[Box] | None = None
    boxes_file: Path | None = None
    record: RawSample | None = None
    """The TPS record that names the image, if the input was a TPS file."""
    objects: slice = field(default_factory=lambda: slice(None))
    """Which of the objects found belong to this record, if several records name the same image."""


def list_jobs(paths: Sequence[Path]) -> list[PredictionJob]:
    """Returns a job for each image given, each image in a folder, and each record of a TPS file."""
    jobs = []
    for path in paths:
        path.stat()
        is_tps = path.suffix.lower() == ".tps"
        jobs += (
            _specimens(path) if is_tps else [PredictionJob(image) for image in find_images([path])]
        )
    if not jobs:
        raise ImageError(f"there are no images in {', '.join(map(str, paths))}")
    return jobs


def _specimens(path: Path) -> list[PredictionJob]:
    finder = ImageFinder(None)
    jobs: list[PredictionJob] = []
    for record in tps.read(path, ReadOptions()).records:
        if not record.image:
            raise ImageError(f"{record.source}: the record names no IMAGE to label")
        found = finder.find(record.image, path.parent)
        image = found[0] if len(found) == 1 else path.parent / record.image
        jobs.append(PredictionJob(image, record=record))
    # The records of one image take its objects in order, and the last record takes all that remain.
    for indices in group_by(range(len(jobs)), lambda index: jobs[index].image).values():
        for position, index in enumerate(indices):
            end = None if index == indices[-1] else position + 1
            jobs[index] = replace(jobs[index], objects=slice(position, end))
    return jobs


def with_boxes(jobs: list[PredictionJob], option: str | None) -> list[PredictionJob]:
    """Adds boxes to the jobs, from the file that --boxes names or else each folder's boxes.csv."""
    file_for = cache(partial(find_boxes_file, option) if option else usual_boxes_file)
    listed: dict[Path, list[Box]] = {}
    for file, in_table in group_by(jobs, lambda job: file_for(job.image.parent)).items():
        if file:
            listed |= boxes_by_image(file, (job.image for job in in_table))
    return [
        replace(job, boxes=listed.get(job.image), boxes_file=file_for(job.image.parent))
        for job in jobs
    ]


def label_all(worker: FileAligner, jobs: Sequence[PredictionJob], whole_image: bool) -> Dataset:
    """Labels the jobs' images in order. A failed image gives a finding, and the others go on.

    A TPS record that could not be labelled is kept, as a sample without a size. If `whole_image` is
    set, each whole image is used as the box.
    """
    dataset = Dataset([], worker.aligner.card.point_names, model_labelled=True)
    done = map_images(partial(_label, worker, whole_image), jobs)
    for job, outcome in zip(jobs, done, strict=True):
        if isinstance(outcome, Finding):
            dataset.findings.append(outcome)
            if job.record:
                dataset.samples.append(Sample(job.image, job.record.points, tps=job.record.tps))
        else:
            dataset.samples.extend(outcome)
    return dataset


def _label(worker: FileAligner, whole_image: bool, job: PredictionJob) -> list[Sample] | Finding:
    # A line break in a name would start a new TPS record.
    if printable(str(job.image)) != str(job.image):
        return Finding("error", "a name that label files cannot hold", str(job.image))
    try:
        header = read_header(data := job.image.read_bytes())
        size = header.width, header.height
        fits = worker.locate(data, [whole_image_box(*size)] if whole_image else job.boxes).fits
    except (FacepinError, OSError) as error:
        return Finding("error", "not labelled", f"{job.image}: {error}")
    is_boxless = whole_image or (worker.aligner.card.whole_image and job.boxes is None)
    samples = [
        Sample(
            job.image,
            face.landmarks,
            box=None if is_boxless else tuple(face.box.tolist()),
            size=size,
            orientation=header.orientation,
            score=face.score,
            point_scores=face.point_scores,
        )
        for face in fits.faces()
    ]
    if job.record:
        samples = _for_record(samples, job.record, slice(None) if is_boxless else job.objects)
    return samples or Finding("warning", "nothing to label in the image", str(job.image))


def _for_record(found: list[Sample], record: RawSample, objects: slice) -> list[Sample]:
    """Picks the objects that belong to a TPS record, and attaches the record's text to them.

    Only the first of them keeps the record's curves.
    """
    chosen = found[objects]
    drop_placeholders(labels := Labels([record]))
    if labels.records and len(found) > 1:
        # The record has landmarks already. Pick the nearest object, so that its ID stays with it.
        marked = in_pixels(record, found[0].size, 1)
        centre = np.nanmean(marked, axis=0)
        chosen = [min(found, key=lambda each: math.dist(each.points.mean(axis=0), centre))]
    text_without_curves = record.tps and replace(tps.without_curves(record.tps), title=[])
    return [
        replace(each, tps=text_without_curves if index else record.tps, scale=record.scale)
        for index, each in enumerate(chosen)
    ]

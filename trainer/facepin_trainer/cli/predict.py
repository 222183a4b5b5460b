"""`facepin-trainer predict`: label new images with a model."""

import math
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from facepin.errors import BoxError, OptionError
from facepin.io.guard import Guard
from facepin_trainer.cli.data_options import add_effort_argument, add_output_arguments

if TYPE_CHECKING:
    from facepin_trainer.datasets import Sample

_LOWEST_SCORES_SHOWN = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a bundled model's name, or a model file")
    parser.add_argument(
        "images",
        nargs="+",
        type=Path,
        metavar="IMAGES",
        help="images, folders of them, or TPS files whose other lines are all kept",
    )
    add_output_arguments(parser)
    add_effort_argument(parser)
    parser.add_argument(
        "--boxes",
        metavar="FILE|whole-image",
        help="a CSV file of boxes (default: boxes.csv beside the images, if the model needs boxes)",
    )
    parser.add_argument(
        "--detector",
        metavar="none|yunet|PATH",
        help="finds the faces that have no box (default: the bundled one, for face models)",
    )
    parser.add_argument(
        "--scale", type=float, help="TPS's SCALE, in units per pixel, for specimens without one"
    )
    parser.add_argument(
        "--point-scores", action="store_true", help="add a score for each point, in CSV or COCO"
    )


def run(args: Namespace) -> int:
    # A TPS file among the images is not protected, since --overwrite may fill in its landmarks.
    with Guard([args.model, args.detector, args.boxes], args.overwrite) as guard:
        return _predict(args, guard)


def _predict(args: Namespace, guard: Guard) -> int:
    from facepin.batch.job import FileAligner, JobOptions
    from facepin.pipeline.locator import Locator
    from facepin.pipeline.options import AlignOptions
    from facepin_trainer.checks.checking import print_findings
    from facepin_trainer.datasets.boxes import WHOLE_IMAGE
    from facepin_trainer.datasets.save import claim_output, save
    from facepin_trainer.labelling import predict

    suffix = args.out.suffix.lower()
    if args.scale is not None and (suffix != ".tps" or not 0 < args.scale < math.inf):
        raise OptionError("--scale takes a positive number, and only TPS files have one")
    if args.point_scores and suffix not in (".csv", ".json"):
        raise OptionError("--point-scores needs an --out of .csv or .json")
    claim_output(args.out, guard)
    options = AlignOptions(
        effort=args.effort, include=("point_scores",) if args.point_scores else ()
    )
    worker = FileAligner(JobOptions(args.model, args.detector, options, has_table=True))
    jobs, whole_image = predict.list_jobs(args.images), args.boxes == WHOLE_IMAGE
    needs_no_boxes = worker.aligner.card.whole_image or args.detector not in (None, "none")
    if not whole_image and (args.boxes or not needs_no_boxes):
        jobs = predict.with_boxes(jobs, args.boxes)
    tables = {job.boxes_file for job in jobs} - {None}
    guard.protect([*tables, *(job.image for job in jobs)])
    has_boxes = whole_image or tables
    if not has_boxes and not Locator(worker.aligner, worker.pipeline.detector, options).can_search:
        raise BoxError(
            "the model needs boxes: pass --boxes FILE (a CSV of file,x1,y1,x2,y2), or "
            "--boxes whole-image if each image is a close crop"
        )
    dataset = predict.label_all(worker, jobs, whole_image)
    print_findings(dataset.findings, every=True)
    labelled = [sample for sample in dataset.samples if sample.size]
    if not labelled:
        raise OptionError(f"nothing was labelled, so {args.out} was not written")
    # Only a TPS file can hold the records that were not labelled.
    scaled = [replace(each, scale=each.scale or args.scale) for each in dataset.samples]
    samples = scaled if suffix == ".tps" else labelled
    save(replace(dataset, samples=samples), args.out, guard)
    _summarise(args.out, labelled)
    return int(any(finding.severity == "error" for finding in dataset.findings))


def _summarise(out: Path, samples: "list[Sample]") -> None:
    images = len({sample.image for sample in samples})
    print(f"Wrote {out} (samples: {len(samples):,}, images: {images:,})")
    scored = sorted((each.score, each.image) for each in samples if each.score is not None)
    if len(scored) > _LOWEST_SCORES_SHOWN:
        print("The least sure, to look at first:")
        print(
            *(f"  {score:.2f}  {image}" for score, image in scored[:_LOWEST_SCORES_SHOWN]), sep="\n"
        )

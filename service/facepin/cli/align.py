"""The `facepin align` command, which finds the landmarks in image files."""

import argparse
import sys
from pathlib import Path

from facepin.cli.arguments import (
    add_crop_arguments,
    add_face_arguments,
    count,
    positive,
    read_job,
)
from facepin.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images",
        nargs="*",
        type=Path,
        metavar="IMAGE",
        help="files and folders; with none, the images that --boxes names",
    )
    add_face_arguments(parser, table=True)
    parser.add_argument("--jobs", "-j", type=positive, help="threads (default: one a core)")
    output = parser.add_argument_group("output")
    output.add_argument(
        "--out", "-o", type=Path, help="a .jsonl or .csv file, or the folder for --format pts"
    )
    output.add_argument("--format", choices=("jsonl", "csv", "pts"))
    output.add_argument(
        "--draw",
        type=Path,
        metavar="FOLDER",
        help="save each image with its points drawn; for one image, may be a .jpg or .png file",
    )
    output.add_argument(
        "--resume", action="store_true", help="skip the images that have their results and files"
    )
    output.add_argument(
        "--overwrite", action="store_true", help="replace results and files even if some are lost"
    )
    add_crop_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from facepin.batch.formats import CsvFormat, ResultFormat, is_csv
    from facepin.batch.job import FileAligner
    from facepin.batch.outputs import Destinations
    from facepin.batch.runner import Runner, list_images
    from facepin.derived.crops import Framing
    from facepin.io.guard import Guard

    pts_folder, out = (args.out, None) if args.format == "pts" else (None, args.out)
    if args.format == "pts" and not pts_folder:
        raise OptionError("--format pts needs --out FOLDER")
    job, framing = read_job(args), Framing(args.template, args.size, args.margin)
    wanted = Destinations(pts_folder, args.draw, args.crops and Path(args.crops), framing)
    images, unmatched = list_images(args.images, args.table, job.options.box_format, wanted)
    if unmatched and not args.quiet and any(path.is_dir() for path in args.images):
        note = f"{count(len(unmatched), 'image')} not among those given, such as {unmatched[0]}"
        print(f"facepin: {args.table} names {note}", file=sys.stderr)
    worker, form = FileAligner(job), ResultFormat()
    if not pts_folder and is_csv(out, args.format):
        fields = [*job.options.include, *["crop"] * bool(args.crops)]
        form = CsvFormat(("file", "face", "error"), fields, worker.aligner)
    try:
        with Guard([args.model, args.detector, args.table, *images], args.overwrite) as guard:
            runner = Runner(worker, images, wanted, guard, args.resume, args.jobs, args.quiet)
            totals = runner.run(form, out)
    except KeyboardInterrupt:
        if args.out:
            print("facepin: interrupted; add --resume to go on", file=sys.stderr)
        raise
    if totals.kept:
        print(f"facepin: {out} keeps {count(totals.kept, 'earlier result')}", file=sys.stderr)
    if len(images) > 1 and not args.quiet:
        summary = f"{count(len(images) - totals.skipped, 'image')}, {count(totals.faces, 'face')}"
        skipped = f"; {totals.skipped:,} were done already" if totals.skipped else ""
        print(f"{summary}, {totals.failed:,} failed{skipped}", file=sys.stderr)
    return 1 if totals.failed else 0

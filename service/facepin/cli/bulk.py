"""The `facepin bulk` command, which aligns a large set of images on Ray."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from facepin.cli.arguments import add_crop_arguments, add_face_arguments, count, positive, read_job
from facepin.errors import MissingExtraError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder, or such as s3://bucket/photos")
    parser.add_argument(
        "--out", "-o", required=True, help="a folder or address for Parquet; a rerun resumes in it"
    )
    add_face_arguments(parser, table=True)
    add_crop_arguments(parser)
    ray = parser.add_argument_group("Ray")
    ray.add_argument("--address", help="a running cluster, such as auto (default: a local Ray)")
    ray.add_argument("--workers", type=positive, help="default: one a core")
    ray.add_argument(
        "--batch-size", type=positive, default=500, help="images in a task and in a Parquet file"
    )


def run(args: argparse.Namespace) -> int:
    if not (find_spec("ray") and find_spec("pyarrow")):
        raise MissingExtraError("facepin bulk", "ray")
    from tqdm import tqdm

    from facepin.batch.box_table import read_box_table
    from facepin.batch.bulk import BulkJob, ray_session
    from facepin.derived.crops import Framing
    from facepin.io.guard import Guard
    from facepin.threads import usable_cpus

    options, framing = read_job(args), Framing(args.template, args.size, args.margin)
    table = read_box_table(args.table, options.options.box_format) if args.table else {}
    folder = args.table.parent if table else Path()
    with Guard([args.model, args.detector, args.table]) as guard:
        # An object store cannot be locked. `BulkJob` itself refuses folders that hold other files.
        if "://" not in args.out:
            guard.claim(Path(args.out), Path.exists, folder=True)
        job = BulkJob(args.source, args.out, options, table, folder, args.crops, framing)
        if args.crops and "://" not in args.crops:
            guard.claim(Path(args.crops), Path.exists, folder=True)
        total, failed = len(job.pending), 0
        if total:
            with (
                ray_session(args.address, args.workers or usable_cpus()),
                tqdm(total=total, unit=" images", disable=args.quiet or None) as bar,
            ):
                for batch in job.run(args.workers, args.batch_size):
                    bar.update(batch["images"])
                    failed += batch["failed"]
    if not args.quiet:
        if job.unmatched:
            note = f"{count(len(job.unmatched), 'image')} not found, such as {job.unmatched[0]}"
            print(f"facepin: {args.table} names {note}", file=sys.stderr)
        summary = f"{count(total, 'image')}, {failed:,} failed; {job.skipped:,} were done already"
        print(summary, file=sys.stderr)
    return 1 if failed else 0

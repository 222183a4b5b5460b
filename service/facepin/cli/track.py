"""The `facepin track` command, which follows faces through a video file."""

import argparse
import sys
from pathlib import Path

from facepin.cli.arguments import add_face_arguments, count, positive, read_job, read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", type=Path, metavar="VIDEO")
    parser.epilog = "Boxes are for the first frame. A detector also finds faces that come later."
    add_face_arguments(parser, table=False)
    tracking = parser.add_argument_group("tracking", argument_default=argparse.SUPPRESS)
    tracking.add_argument("--detect-every", type=positive, help="frames between searches")
    tracking.add_argument(
        "--no-smooth", dest="smooth", action="store_false", help="do not smooth the points"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--out", "-o", type=Path, help="a .jsonl or .csv file")
    output.add_argument("--format", choices=("jsonl", "csv"))
    output.add_argument("--draw", type=Path, metavar="VIDEO", help="save an annotated copy")
    output.add_argument(
        "--overwrite", action="store_true", help="replace files that are in the way"
    )


def run(args: argparse.Namespace) -> int:
    from facepin.batch.formats import CsvFormat, ResultFormat, is_csv
    from facepin.batch.job import FileAligner
    from facepin.batch.record import Entry
    from facepin.batch.video import track_video
    from facepin.imaging.video import Video
    from facepin.io.guard import Guard
    from facepin.pipeline.options import TrackOptions

    options, worker = read_options(args, TrackOptions), FileAligner(read_job(args, min_score=0))
    settings = worker.settings() | options.model_dump(
        include={"min_score", "smooth", "detect_every"}
    )
    entry, video, form = Entry.of(args.video, None, settings), Video(args.video), ResultFormat()
    if is_csv(args.out, args.format):
        form = CsvFormat(("frame", "time", "id"), options.include, worker.aligner)
    with Guard([args.model, args.detector, args.video], args.overwrite) as guard:
        frames, faces = track_video(
            worker.pipeline, options, entry, video, form, args.out, args.draw, guard, args.quiet
        )
    if not args.quiet:
        print(f"{count(frames, 'frame')}, {count(faces, 'face')}", file=sys.stderr)
    return 0

"""The `facepin track` command, which follows faces through a video file."""

import argparse
import sys
from pathlib import Path

from facepin.cli.arguments import (
    add_face_arguments,
    check_not_input,
    count,
    positive,
    read_job,
    read_options,
)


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
    from facepin.batch.job import FileAligner
    from facepin.batch.records import format_of
    from facepin.batch.video import track_video
    from facepin.imaging.video import Video
    from facepin.pipeline.options import TrackOptions

    check_not_input("--out", args.out, args.video)
    check_not_input("--draw", args.draw, args.video)
    video, options = Video(args.video), read_options(args, TrackOptions)
    pipeline = FileAligner(read_job(args, min_score=0)).pipeline
    records = format_of(args.out, args.format)(
        ("frame", "time", "id"), options.include, pipeline.default
    )
    frames, faces = track_video(
        pipeline, options, video, records, args.out, args.draw, args.overwrite, args.quiet
    )
    if not args.quiet:
        print(f"{count(frames, 'frame')}, {count(faces, 'face')}", file=sys.stderr)
    return 0

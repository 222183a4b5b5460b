"""The flags that align, track and bulk share."""

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from facepin.batch.job import JobOptions
    from facepin.pipeline.options import Options


def add_face_arguments(parser: argparse.ArgumentParser, *, table: bool) -> None:
    """Add the flags for the model, the boxes and detection. With `table`, add --boxes too."""
    # Without this, argparse mistakes a box with a negative x, such as -5,20,90,110, for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument("--model", metavar="NAME_OR_PATH", help="a bundled model, or a file")
    parser.add_argument(
        "--include",
        action="append",
        metavar="NAMES",
        help="more for each face, such as pose,eyes (a wrong name lists them all)",
    )
    parser.add_argument(
        "--effort",
        help="auto (the default) tries again where in doubt; best runs the larger network always",
    )
    parser.add_argument(
        "--min-score",
        type=float,
        metavar="S",
        help="leave out faces that score below it (default: 0, or 0.3 in a video)",
    )
    parser.add_argument("--quiet", "-q", action="store_true", help="show no progress or summary")

    boxes = parser.add_argument_group("boxes")
    source = boxes.add_mutually_exclusive_group()
    source.add_argument(
        "--box", action="append", dest="boxes", metavar="X1,Y1,X2,Y2", help="may be repeated"
    )
    if table:
        source.add_argument(
            "--boxes",
            dest="table",
            type=Path,
            metavar="CSV",
            help="a row for each face: file,x1,y1,x2,y2",
        )
    parser.set_defaults(table=None)
    boxes.add_argument("--box-format", help="xyxy (the default), xywh, cxcywh or trbl")
    boxes.add_argument("--box-units", help="pixels (the default) or relative")

    detection = parser.add_argument_group("detection, where there are no boxes")
    detection.add_argument(
        "--detector",
        metavar="none|yunet|PATH",
        default=os.environ.get("FACEPIN_DETECTOR"),
        help="by default $FACEPIN_DETECTOR, or else the bundled one; yunet is downloaded once",
    )
    detection.add_argument("--threshold", type=float, help="a face's least score")
    detection.add_argument("--min-size", type=float, help="a face's least size, in pixels")
    detection.add_argument("--max-faces", type=int, help="how many of the largest faces to keep")
    detection.add_argument(
        "--rotations", action="store_true", help="try the other three orientations too"
    )


def add_crop_arguments(parser: argparse.ArgumentParser) -> None:
    crops = parser.add_argument_group("crops")
    crops.add_argument("--crops", metavar="FOLDER", help="save aligned face crops")
    crops.add_argument(
        "--template",
        default="arcface",
        help="arcface (the default), insightface, ffhq, or five points as x1,y1,...,x5,y5",
    )
    crops.add_argument("--size", help="a crop's side, or WxH (default: 112, or 1024 for ffhq)")
    crops.add_argument(
        "--margin", type=float, default=0.0, help="room to add on each side, as a share of a crop"
    )


def read_options(args: argparse.Namespace, kind: "type[Options]", **fixed: object) -> "Options":
    """Validate the flags as the options class `kind`, exactly as the HTTP service would."""
    from facepin.pipeline.options import parse_as

    given = {name: getattr(args, name, None) for name in kind.model_fields if name != "model"}
    return parse_as(kind, {key: value for key, value in given.items() if value is not None} | fixed)


def read_job(args: argparse.Namespace, **fixed: object) -> "JobOptions":
    from facepin.batch.job import JobOptions
    from facepin.pipeline.options import AlignOptions

    options = read_options(args, AlignOptions, **fixed)
    return JobOptions(args.model, args.detector, options, has_table=args.table is not None)


def positive(text: str) -> int:
    """An argparse type for integers of at least 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def count(number: int, noun: str) -> str:
    """Format a number with its noun, as in "1 face" or "1,200 faces"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""`facepin-trainer evaluate`: measure a model's error on labelled data."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from facepin.errors import OptionError
from facepin.io.atomic import write_atomically
from facepin.io.guard import Guard
from facepin_trainer.cli import data_options

_REPORT_MARK = b"<h2>Cumulative error distribution (CED)</h2>"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a bundled model's name, or a model file")
    parser.add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="MODEL",
        help="another model to show beside it; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE.html",
        help="write a page with the CED curve, the error per point and pictures of the worst cases",
    )
    parser.add_argument(
        "--normaliser",
        "--normalizer",
        metavar="NAME",
        help="inter-ocular, inter-pupil, diagonal, or two points such as 60,72 "
        "(default: inter-ocular for iBUG's 68 points, otherwise diagonal)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=8.0,
        metavar="PERCENT",
        help="the error above which a sample has failed, and where the AUC ends (default: 8)",
    )
    data_options.add_overwrite_argument(parser)
    data_options.add_effort_argument(parser)
    data_options.add_data_arguments(parser)


def run(args: Namespace) -> int:
    with Guard([args.model, *args.compare, *args.data], args.overwrite) as guard:
        if args.report:
            data_options.require_suffix("--report", args.report, ".html", ".htm")
            guard.claim(args.report, data_options.has_mark(_REPORT_MARK))
        return _evaluate(args, guard)


def _evaluate(args: Namespace, guard: Guard) -> int:
    from facepin.aligner import Aligner
    from facepin.pipeline.options import AlignOptions
    from facepin_trainer.datasets.boxes import WHOLE_IMAGE
    from facepin_trainer.evaluation import summary
    from facepin_trainer.evaluation.evaluate import evaluate

    if not 0 < args.threshold <= 100:
        raise OptionError(f"--threshold is a percentage above 0, not {args.threshold:g}")
    for path in args.data:
        if path.suffix == ".facepin":
            raise OptionError(f"{path} is a model, not data: put --compare before it")
    given = [args.model, *args.compare]
    aligners = [Aligner(model) for model in given]
    # If two models have the same name, label all of them with their paths.
    if len({aligner.name for aligner in aligners}) < len(aligners):
        for aligner, model in zip(aligners, given, strict=True):
            aligner.name = model
    dataset = data_options.read_data(args, guard, held_out=True)
    data_options.require_readable(dataset)
    evaluation = evaluate(
        aligners,
        dataset,
        normaliser=args.normaliser,
        threshold=args.threshold / 100,
        whole_image=args.boxes == WHOLE_IMAGE,
        options=AlignOptions(effort=args.effort),
    )
    if args.json:
        print(json.dumps(summary.as_json(evaluation), indent=2))
        sys.stderr.writelines(f"{line}\n" for line in summary.warnings(evaluation))
    else:
        print(summary.as_text(evaluation))
    if args.report:
        from facepin_trainer.evaluation.report import as_html

        write_atomically(args.report, as_html(evaluation, args.data).encode(errors="replace"))
        print(f"Wrote {args.report}", file=sys.stderr)
    return 0

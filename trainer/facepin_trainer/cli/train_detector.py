"""facepin-trainer train-detector"""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from facepin.aligner import Aligner
from facepin.detection.detector import BUNDLED_FILE
from facepin.detection.two_stage import TwoStage
from facepin.errors import MissingExtraError, OptionError, first_problem
from facepin.io.guard import Guard
from facepin_trainer.bundled.detector.settings import DetectorSettings
from facepin_trainer.cli.data_options import add_overwrite_argument
from facepin_trainer.config import read_config, take_terms


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scenes",
        type=Path,
        nargs="+",
        required=True,
        metavar="IMAGES",
        help="photos of anything, with people or without; they need no labels",
    )
    parser.add_argument(
        "--crops",
        type=Path,
        nargs="+",
        required=True,
        metavar="IMAGES",
        help="photos that one face nearly fills",
    )
    parser.add_argument(
        "--studio",
        type=Path,
        nargs="+",
        default=[],
        metavar="IMAGES",
        help="photos of one head each before a plain, pale wall; profiles help the most",
    )
    parser.add_argument(
        "--start-from",
        type=Path,
        default=BUNDLED_FILE,
        metavar="FILE",
        help="the detector that gives the first weights and labels (default: the bundled one)",
    )
    parser.add_argument(
        "--model", metavar="MODEL", help="places each face's points (default: face68-open)"
    )
    parser.add_argument(
        "--backbone",
        type=Path,
        metavar="FILE",
        help="model.safetensors of facebook/dinov2-small, for the rounds that ask a teacher",
    )
    parser.add_argument(
        "--config",
        type=Path,
        required=True,
        metavar="FILE",
        help="the rounds of training and the card, as in trainer/recipes/face-detector.toml",
    )
    parser.add_argument(
        "--work",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="for grey copies of the photos and each step's result, from which a run resumes",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the detector")
    add_overwrite_argument(parser)


def run(args: Namespace) -> int:
    config = read_config(args.config)
    terms = take_terms(config, args.config)
    try:
        settings = DetectorSettings.model_validate(config)
    except ValidationError as error:
        raise OptionError(f"{args.config}: {': '.join(first_problem(error))}") from None
    if not args.backbone and any(each.questions for each in settings.rounds):
        raise OptionError(f"{args.config} has questions for a teacher, which needs --backbone")
    if not find_spec("torch"):
        raise MissingExtraError("Training a detector", "network")

    from facepin_trainer.bundled.detector.run import train_detector
    from facepin_trainer.bundled.detector.sources import Sources
    from facepin_trainer.bundled.detector.teacher import GRID
    from facepin_trainer.bundled.dinov2 import Backbone

    photos = [*args.crops, *args.studio, *args.scenes]
    with Guard([args.config, args.start_from, *photos], args.overwrite) as guard:
        guard.claim(args.out, TwoStage.read)  # Reading fails for anything but a detector.
        # The run only adds folders whose names hold a hash, so other files in --work are safe.
        guard.claim(args.work, Path.exists, folder=True)
        sources = Sources(args.crops, args.studio, args.scenes)
        backbone = args.backbone and Backbone(args.backbone, GRID)
        teachers = TwoStage.read(args.start_from), Aligner(args.model), backbone
        train_detector(sources, settings, terms, args.work, *teachers).write(args.out)
    print(f"Wrote {args.out}: {args.out.stat().st_size / 1e6:.1f} MB.")
    return 0

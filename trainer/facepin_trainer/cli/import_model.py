"""`facepin-trainer import`: convert a dlib or OpenCV model."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from pathlib import Path

from facepin.io.guard import Guard
from facepin.model.bundled import SUFFIX
from facepin_trainer.cli.data_options import add_overwrite_argument

_CARD_FIELDS = ("whole_image", "training_data", "licence", "commercial_use", "attribution")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a dlib shape predictor (.dat, .dat.bz2) or an OpenCV FacemarkLBF model (.yaml)",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help=f"the {SUFFIX} file to write"
    )
    add_overwrite_argument(parser)
    card = parser.add_argument_group("the model's card", "Neither format records these.")
    card.add_argument(
        "--whole-image",
        action="store_true",
        default=None,
        help="the model was trained with whole images as its boxes, and so needs none",
    )
    card.add_argument("--training-data", metavar="TEXT", help="what the model was trained on")
    card.add_argument("--licence", metavar="TEXT", help="the terms of the model and of that data")
    card.add_argument(
        "--commercial-use", action=BooleanOptionalAction, help="whether those terms allow it"
    )
    card.add_argument("--attribution", metavar="TEXT", help="whom to credit")


def run(args: Namespace) -> int:
    from facepin.model.file import write_model
    from facepin_trainer.importers import import_model

    stated = {field: value for field in _CARD_FIELDS if (value := getattr(args, field)) is not None}
    with Guard([args.file], args.overwrite) as guard:
        guard.claim(args.out, _is_imported)
        model = import_model(args.file)
        model = replace(model, card=model.card.model_copy(update=stated))
        write_model(model, args.out)
    print(
        f"Wrote {args.out}: {len(model.mean_shape)} points, {len(model.stages)} stages, "
        f"{args.out.stat().st_size / 1e6:.1f} MB.\nLicence: {model.card.licence}"
    )
    return 0


def _is_imported(path: Path) -> bool:
    """Whether a file is an earlier import. A trained model could not be made again so easily."""
    from facepin.model.container import is_model_file
    from facepin.model.file import read_model

    return is_model_file(path) and read_model(path).card.method in ("dlib", "opencv-lbf")

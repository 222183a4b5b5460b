"""facepin-trainer fit-head: train the regressor behind head pose, depth and the eye ratios."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from facepin.cli.arguments import positive
from facepin.errors import MissingExtraError
from facepin.io.guard import Guard
from facepin_trainer.cli.data_options import add_overwrite_argument, has_mark, require_suffix

CREDIT = (
    "Learnt from ICT-FaceKit, copyright 2020 USC Institute for Creative Technologies, MIT licence"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("head", type=Path, metavar="HEAD", help="ICT-FaceKit's 68 points, as .npz")
    parser.add_argument(
        "--portraits",
        type=Path,
        metavar="DATA",
        help="level, frontal faces, labelled as the landmark model's training data is",
    )
    parser.add_argument("--credit", default="", help="whose portraits they are, for the file")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="a .safetensors file"
    )
    add_overwrite_argument(parser)
    parser.add_argument("--steps", type=positive, default=4000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    require_suffix("--out", args.out, ".safetensors")
    with Guard([args.head, args.portraits], args.overwrite) as guard:
        guard.claim(args.out, has_mark(CREDIT.encode()))
        return _fit(args)


def _fit(args: argparse.Namespace) -> int:
    if not find_spec("torch"):
        raise MissingExtraError("fit-head", "network")
    import numpy as np
    import safetensors.numpy

    from facepin.derived.points import as_68_points
    from facepin.io.atomic import write_atomically
    from facepin_trainer.bundled.head.regressor import train_regressor
    from facepin_trainer.bundled.head.views import adapted, read_head
    from facepin_trainer.datasets import read_dataset

    head = read_head(args.head)
    if args.portraits:
        head = adapted(head, as_68_points(read_dataset([args.portraits]).shapes()))
    layers = train_regressor(head, args.steps, args.seed)
    layers = {name: np.ascontiguousarray(layer) for name, layer in layers.items()}
    credit = {"attribution": f"{CREDIT}. {args.credit}".strip()}
    write_atomically(args.out, safetensors.numpy.save(layers, credit))
    print(f"Wrote {args.out}. The bundled regressor is facepin/derived/head.safetensors.")
    return 0

"""facepin-trainer fit-head: train the regressor behind head pose, depth and the eye ratios."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from facepin.cli.arguments import positive
from facepin.errors import MissingExtraError, OptionError

_CREDIT = (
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
    parser.add_argument("--steps", type=positive, default=4000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    if not find_spec("torch"):
        raise MissingExtraError("fit-head", "network")
    import numpy as np
    import safetensors.numpy

    from facepin.derived.points import as_68_points
    from facepin.io.atomic import replacing
    from facepin_trainer.bundled.head.regressor import train_regressor
    from facepin_trainer.bundled.head.views import adapted, read_head
    from facepin_trainer.datasets import read_dataset

    if args.out.suffix != ".safetensors":
        raise OptionError(f"--out {args.out}: end the name in .safetensors")
    head = read_head(args.head)
    if args.portraits:
        head = adapted(head, as_68_points(read_dataset([args.portraits]).shapes()))
    with replacing(args.out) as draft:
        draft.touch()  # A bad path fails before the work.
        layers = train_regressor(head, args.steps, args.seed)
        layers = {name: np.ascontiguousarray(layer) for name, layer in layers.items()}
        credit = {"attribution": f"{_CREDIT}. {args.credit}".strip()}
        draft.write_bytes(safetensors.numpy.save(layers, credit))
    print(f"Wrote {args.out}. The bundled regressor is facepin/derived/head.safetensors.")
    return 0

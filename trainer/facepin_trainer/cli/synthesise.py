"""facepin-trainer synthesise: a corpus of turned, blinking and covered faces, to train on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from facepin.errors import OptionError
from facepin.io.guard import Guard


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "labelled", nargs="+", type=Path, metavar="FOLDER", help="from label --details"
    )
    for name, meaning in (("scenes", "photos of anything"), ("hands", "hands on a plain wall")):
        parser.add_argument(
            f"--{name}", nargs="+", type=Path, required=True, metavar="IMAGES", help=meaning
        )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="resumed if the inputs are the same",
    )
    parser.add_argument(
        "--variants", type=int, default=4, metavar="N", help="pictures for each photo (default: 4)"
    )


def run(args: Namespace) -> int:
    from facepin_trainer.bundled.synthesis.run import synthesise

    if args.variants < 1:
        raise OptionError("--variants must be at least 1")
    with Guard([*args.labelled, *args.scenes, *args.hands]) as guard:
        # `synthesise` adds one file to the folder, and refuses to replace another corpus.
        guard.claim(args.out, Path.exists, folder=True)
        count = synthesise(args.labelled, args.scenes, args.hands, args.out, args.variants)
    print(f"Wrote {count:,} pictures to {args.out}.")
    return 0

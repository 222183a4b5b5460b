"""The `facepin-trainer rebuild` command, which makes the bundled models from their sources."""

import filecmp
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from facepin.errors import OptionError
from facepin.io.atomic import write_atomically
from facepin.io.guard import Guard
from facepin.model.container import is_model_file
from facepin_trainer.bundled.rebuild.builder import Builder
from facepin_trainer.bundled.rebuild.sources import SOURCES
from facepin_trainer.bundled.rebuild.steps import BUNDLED, RECIPES, STEPS
from facepin_trainer.cli.data_options import add_overwrite_argument, has_mark
from facepin_trainer.cli.fit_head import CREDIT


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", type=Path, metavar="SOURCES", help="the folder of downloads")
    targets = parser.add_argument(
        "targets",
        nargs="+",
        default=[],
        metavar="TARGET",
        help=f"bundled files (default: all of {', '.join(BUNDLED)}), or steps "
        f"({', '.join(step.name for step in STEPS)}); the suffix may be left off",
    )
    targets.required = False  # With nargs="*", Python 3.11 refuses targets that follow a flag.
    parser.add_argument(
        "--work", type=Path, required=True, metavar="FOLDER", help="for the results of all steps"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FOLDER", help="gets a copy of each target file"
    )
    add_overwrite_argument(parser)
    parser.add_argument(
        "--reuse",
        action="append",
        default=[],
        metavar="STEP=FILE",
        help="take a step's result, or a source, from this file; cards then list it as a parent",
    )
    parser.add_argument(
        "--mediapipe-python",
        default=sys.executable,
        metavar="PYTHON",
        help="the Python of an environment with the label extra (default: this one)",
    )
    parser.add_argument(
        "--tiny",
        action="store_true",
        help="try the steps out: accept any sources, and train for only seconds",
    )


def run(args: Namespace) -> int:
    if not RECIPES.is_dir():
        raise OptionError(f"{RECIPES} is missing: install facepin from a clone, with pip -e")
    known = {source.name: source for source in SOURCES} | {step.name: step for step in STEPS}
    reused = {}
    for pair in args.reuse:
        name, _, file = pair.partition("=")
        if not file:
            raise OptionError(f"--reuse {pair}: write it as STEP=FILE")
        reused[_full_name(name, list(known))] = Path(file)
    names = [_full_name(name, [*BUNDLED, *known]) for name in args.targets] or list(BUNDLED)
    copies = {args.out / name: BUNDLED.get(name, name) for name in names}
    for copy, step in copies.items():
        if any(name != step and file.resolve() == copy.resolve() for name, file in reused.items()):
            raise OptionError(f"{copy} is reused, and would be replaced: choose another --out")

    builder = Builder(
        known, args.sources, RECIPES, args.work, reused, args.mediapipe_python, args.tiny
    )
    # Runs with different targets may share both folders, so only single files and steps are locked.
    with Guard([args.sources], args.overwrite) as guard:
        for folder in (args.work, args.out):
            guard.check(folder, Path.exists, folder=True)
        for copy, step in copies.items():
            earlier = [*args.work.glob(f"{step}/*/{step}"), *reused.values()]
            guard.claim(copy, partial(_is_rebuilt, earlier))
        results = builder.build(copies.values())
        for copy, step in copies.items():
            if results[step].is_file():
                write_atomically(copy, results[step].read_bytes())
            print(copy if results[step].is_file() else results[step])
    return 0


def _is_rebuilt(earlier_results: list[Path], path: Path) -> bool:
    """Whether a file is of a kind that is bundled, or is a copy of a step's earlier result."""
    is_copy = any(filecmp.cmp(path, each, shallow=False) for each in earlier_results)
    return is_copy or is_model_file(path) or has_mark(CREDIT.encode())(path)


def _full_name(name: str, choices: list[str]) -> str:
    for choice in choices:
        if name in (choice, Path(choice).stem):
            return choice
    raise OptionError(f"there is no step {name!r}: choose from {', '.join(dict.fromkeys(choices))}")

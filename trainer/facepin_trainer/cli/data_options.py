"""The flags that several commands share: which labelled data to read or write, and how."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facepin.errors import OptionError
from facepin.io.guard import Guard

if TYPE_CHECKING:
    from facepin_trainer.datasets import Dataset, ReadOptions


def add_data_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", type=Path, metavar="DATA", help="a folder or an annotation file"
    )
    group = parser.add_argument_group("reading the data")
    group.add_argument(
        "--points",
        metavar="LIST",
        help="use only these points: names, numbers and ranges, such as 36-47 or left_eye,nose_*",
    )
    group.add_argument(
        "--boxes",
        metavar="FILE|points|whole-image",
        help="take boxes from this CSV file (a path, or a name in each data folder) or from the "
        "points, or use none (default: the data's own boxes)",
    )
    group.add_argument(
        "--images", type=Path, metavar="FOLDER", help="where the images are, if not with the labels"
    )
    group.add_argument(
        "--y-axis",
        choices=("up", "down"),
        type=str.lower,
        help="which way y points in a TPS or CSV file (default: up in TPS, down in CSV)",
    )
    group.add_argument(
        "--units",
        choices=("pixels", "fractions", "percent", "scale"),
        type=str.lower,
        help="what the coordinates count: fractions or percent of the image's size, or real units "
        "to be divided by the file's scale (default: pixels, if the images bear that out)",
    )
    group.add_argument(
        "--exif",
        choices=("applied", "ignored"),
        type=str.lower,
        help="what the labelling tool did with EXIF orientation (default: ignored by dlib, "
        "applied by others)",
    )
    group.add_argument(
        "--label", metavar="NAME", help="the category or class to read, if there are several"
    )
    group.add_argument(
        "--tps-curves", action="store_true", help="take the points of TPS curves as landmarks too"
    )
    group.add_argument(
        "--curve-points",
        type=point_counts,
        default=(),
        metavar="N[,N...]",
        help="take TPS curves, resampled to this many points each (default: as many as most have)",
    )
    group.add_argument(
        "--skip-bad",
        action="store_true",
        help="list and leave out unusable samples, such as those without an image, and go on",
    )


def point_counts(text: str) -> tuple[int, ...]:
    counts = tuple(map(int, text.split(",")))
    if not all(2 <= count <= 1000 for count in counts):
        raise ArgumentTypeError("a curve takes 2 to 1000 points")
    return counts


def add_output_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help=".tps, .csv, .json (COCO), .xml (dlib) or .pts; several .pts files go in a folder of "
        "this name",
    )
    add_overwrite_argument(parser)


def add_overwrite_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace what is in the way")


def add_effort_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--effort",
        choices=("auto", "best"),
        type=str.lower,
        default="auto",
        help="auto (the default) tries again where in doubt; best is slower and more accurate",
    )


def read_options(args: Namespace, *, held_out: bool = False) -> "ReadOptions":
    from facepin_trainer.datasets import ReadOptions

    flags: dict[str, Any] = vars(args) | {"held_out": held_out}
    flags["tps_curves"] = args.tps_curves or bool(args.curve_points)
    return ReadOptions(**{option.name: flags[option.name] for option in fields(ReadOptions)})


def read_data(args: Namespace, guard: Guard, *, held_out: bool = False) -> "Dataset":
    """Reads the command's data: its test split with `held_out`, and otherwise the rest."""
    from facepin_trainer.datasets import read_dataset

    dataset = read_dataset(args.data, read_options(args, held_out=held_out))
    guard.protect([*dataset.files, *dataset.by_image()])
    return dataset


def require_readable(dataset: "Dataset") -> None:
    """Prints the findings from reading the data, and raises DatasetError if any is an error."""
    from facepin_trainer.checks.checking import print_findings, raise_for_errors

    print_findings(dataset.findings)
    raise_for_errors(dataset.findings)


def require_suffix(flag: str, path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"{flag} {path}: the name must end in {' or '.join(suffixes)}")


def has_mark(mark: bytes) -> Callable[[Path], bool]:
    """A test for a command's own earlier output, which has `mark` near its start."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return mark in file.read(1 << 16)

    return test

"""`facepin-trainer check`: summarise labelled data, and list its problems."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from facepin.io.atomic import write_atomically
from facepin_trainer.cli.data_options import add_data_arguments, check_writable, read_data

if TYPE_CHECKING:
    from facepin_trainer.datasets import Dataset, Finding

_SHEET_TILES = 48


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE.jpg",
        help="draw a contact sheet (.jpg or .png), with the suspect samples first",
    )
    parser.add_argument("--all", action="store_true", help="list every finding, not the first few")
    add_data_arguments(parser)


def run(args: Namespace) -> int:
    from facepin_trainer.checks import checking
    from facepin_trainer.checks.mirroring import infer_mirror_pairs

    check_writable("--sheet", args.sheet, (".jpg", ".jpeg", ".png"))
    dataset = read_data(args)
    findings = checking.check(dataset)
    pairs = infer_mirror_pairs(dataset)
    print(checking.describe(dataset))
    print(f"  mirror pairs: {'none, so no image is mirrored' if pairs is None else len(pairs)}")
    lines = checking.describe_findings(findings, every=args.all)
    print(*lines or ["Nothing is wrong."], sep="\n")
    if args.sheet:
        _write_sheet(args.sheet, dataset, findings)
    else:
        print("To see the labels drawn on the images, add --sheet sheet.jpg")
    checking.raise_for_errors(findings)
    return 0


def _write_sheet(path: Path, dataset: "Dataset", findings: "list[Finding]") -> None:
    from facepin.imaging.encode import encode_image, format_of
    from facepin_trainer.datasets.pictures import contact_sheet

    drawable = [sample for sample in dataset.samples if sample.size]
    if not drawable:
        print("There is no image to draw on a contact sheet.")
        return
    flagged = dict.fromkeys(finding.sample for finding in findings if finding.sample)
    # Keep a quarter of the tiles for ordinary samples, to compare the suspect ones with.
    suspects = [sample for sample in flagged if sample.size][: _SHEET_TILES * 3 // 4]
    others = [sample for sample in drawable if sample not in flagged]
    room = min(_SHEET_TILES - len(suspects), len(others))
    shown = suspects + [others[index * len(others) // room] for index in range(room)]
    sheet = contact_sheet(shown, dataset.point_names, len(suspects))
    write_atomically(path, encode_image(sheet, format_of(path)))
    print(f"Drew {len(shown)} samples in {path}")

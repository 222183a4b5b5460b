"""`facepin-trainer check`: summarise labelled data, and list its problems."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from facepin.io.atomic import replacing
from facepin.io.guard import Guard
from facepin_trainer.cli import data_options

if TYPE_CHECKING:
    from facepin_trainer.datasets import Dataset, Finding

_SHEET_TILES = 48
_SHEET_COMMENT = "A contact sheet by facepin"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE.jpg",
        help="draw a contact sheet (.jpg or .png), with the suspect samples first",
    )
    parser.add_argument("--all", action="store_true", help="list every finding, not the first few")
    data_options.add_overwrite_argument(parser)
    data_options.add_data_arguments(parser)


def run(args: Namespace) -> int:
    with Guard(args.data, args.overwrite) as guard:
        if args.sheet:
            data_options.require_suffix("--sheet", args.sheet, ".jpg", ".jpeg", ".png")
            guard.claim(args.sheet, data_options.has_mark(_SHEET_COMMENT.encode()))
        return _check(args, guard)


def _check(args: Namespace, guard: Guard) -> int:
    from facepin_trainer.checks import checking
    from facepin_trainer.checks.mirroring import infer_mirror_pairs

    dataset = data_options.read_data(args, guard)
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
    from PIL import Image, PngImagePlugin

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
    # A comment, in the form of JPEG or of PNG, lets a later run tell this sheet from a photo.
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", _SHEET_COMMENT)
    with replacing(path) as draft:
        Image.fromarray(sheet).save(draft, quality=95, comment=_SHEET_COMMENT, pnginfo=text)
    print(f"Drew {len(shown)} samples in {path}")

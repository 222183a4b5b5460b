"""`facepin-trainer convert`: write labels in the format that the output's suffix selects."""

from argparse import ArgumentParser, Namespace

from facepin.errors import OptionError
from facepin.io.guard import Guard
from facepin_trainer.cli import data_options


def add_arguments(parser: ArgumentParser) -> None:
    data_options.add_output_arguments(parser)
    data_options.add_data_arguments(parser)


def run(args: Namespace) -> int:
    from facepin_trainer.checks.checking import print_findings
    from facepin_trainer.datasets.save import claim_output, convert

    for folder in args.data:
        if folder.resolve() not in args.out.resolve().parents:
            continue
        # A folder with .pts files is read as those alone, so other formats do no harm in it.
        if args.out.suffix.lower() in (".pts", "") or not any(folder.rglob("*.pts")):
            raise OptionError(
                f"--out {args.out} would put a second set of labels in {folder}, which could then "
                "not be read as it is now: write it outside that folder"
            )
    with Guard(args.data, args.overwrite) as guard:
        claim_output(args.out, guard)
        dataset = data_options.read_data(args, guard)
        data_options.require_readable(dataset)
        print_findings(convert(dataset, data_options.read_options(args), args.out, guard))
    samples, points = len(dataset.samples), len(dataset.point_names)
    print(f"Wrote {args.out} (samples: {samples:,}, points: {points})")
    beside = {file.resolve().parent for file in args.data if file.is_file()}
    if beside.intersection(args.out.resolve().parents):
        print("Its folder now holds these labels twice, so give commands a file, not the folder.")
    return 0

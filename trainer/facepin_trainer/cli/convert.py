"""`facepin-trainer convert`: write labels in the format that the output's suffix selects."""

from argparse import ArgumentParser, Namespace

from facepin.cli.arguments import check_not_input
from facepin_trainer.cli import data_options


def add_arguments(parser: ArgumentParser) -> None:
    data_options.add_output_arguments(parser)
    data_options.add_data_arguments(parser)


def run(args: Namespace) -> int:
    from facepin_trainer.checks.checking import print_findings
    from facepin_trainer.datasets.save import check_output, convert

    if args.out.is_file():
        check_not_input("--out", args.out, *args.data)
    check_output(args.out, args.overwrite)
    dataset = data_options.read_data(args)
    data_options.require_readable(dataset)
    print_findings(convert(dataset, data_options.read_options(args), args.out, args.overwrite))
    samples, points = len(dataset.samples), len(dataset.point_names)
    print(f"Wrote {args.out} (samples: {samples:,}, points: {points})")
    return 0

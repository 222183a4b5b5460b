"""`facepin-trainer export`: write a model or a detector as one ONNX graph."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from facepin.errors import OptionError
from facepin_trainer.cli.data_options import add_effort_argument

if TYPE_CHECKING:
    from facepin import Aligner, Detector


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a bundled model's name, face-detector, or the file of a model or a detector",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write"
    )
    add_effort_argument(parser)


def run(args: Namespace) -> int:
    from facepin.io.atomic import write_atomically
    from facepin.model.container import is_model_file
    from facepin_trainer.export import export

    if not args.out.parent.is_dir():
        raise OptionError(f"--out: there is no folder {args.out.parent}")
    if args.out.is_dir():
        raise OptionError(f"--out: {args.out} is a folder; name an .onnx file")
    if args.out.is_file() and is_model_file(args.out):
        raise OptionError(f"--out would replace the model {args.out}; name an .onnx file")
    source = _open(args.model)
    model = export(source, args.effort)
    write_atomically(args.out, model.SerializeToString())
    inputs, outputs = (
        ", ".join(port.name for port in ports) for ports in (model.graph.input, model.graph.output)
    )
    print(
        f"Wrote {args.out}: {model.ByteSize() / 1e6:.1f} MB, from {inputs} to {outputs}.\n"
        f"Licence: {source.card.licence}"
    )
    return 0


def _open(name: str) -> "Aligner | Detector":
    from facepin import Aligner, Detector
    from facepin.detection import DEFAULT_DETECTOR
    from facepin.model.container import KindError

    if name == "yunet":
        raise OptionError(f"YuNet is an ONNX file already; facepin's own is {DEFAULT_DETECTOR}")
    try:
        return Detector() if name == DEFAULT_DETECTOR else Aligner(name)
    except KindError:
        return Detector(name)

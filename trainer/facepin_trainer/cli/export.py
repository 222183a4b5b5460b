"""`facepin-trainer export`: write a model or a detector as one ONNX graph."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from facepin.errors import OptionError
from facepin.io.guard import Guard
from facepin_trainer.cli.data_options import add_effort_argument, add_overwrite_argument, has_mark

if TYPE_CHECKING:
    from facepin import Aligner, Detector

# ONNX's field producer_name with the value "facepin", as Protocol Buffers encode it.
_PRODUCER = b"\x12\x07facepin"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a bundled model's name, face-detector, or the file of a model or a detector",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write"
    )
    add_overwrite_argument(parser)
    add_effort_argument(parser)


def run(args: Namespace) -> int:
    from facepin.io.atomic import write_atomically
    from facepin_trainer.export import export

    with Guard([args.model], args.overwrite) as guard:
        guard.claim(args.out, has_mark(_PRODUCER))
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

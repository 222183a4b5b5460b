"""Time each feature through each interface, beside its peer or its floor; worst ratio first.

Needs the dev extra and dlib's published model, and takes two to three minutes.
"""

import argparse
import tempfile
from pathlib import Path

import cv2

from breadth_figures import arrays, commands, pictures, readers, service
from breadth_figures.inputs import Inputs
from facepin.detection.download import FILE_NAME
from peers.faces import DATA
from peers.markdown import print_table

PARTS = {
    part.__name__: part
    for part in (
        arrays.arrays,
        arrays.models,
        pictures.formats,
        pictures.features,
        service.service,
        commands.start,
        commands.folders,
        readers.readers,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, default=DATA, help="holds photos/ and 300w/")
    parser.add_argument("--detector", type=Path, default=DATA.parent / "models" / FILE_NAME)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(args.data, args.detector, Path(scratch))
        figures = [figure for name in args.only for figure in PARTS[name](inputs)]
    print_table([figure.row() for figure in sorted(figures, key=lambda each: -each.over_goal)])


if __name__ == "__main__":
    main()

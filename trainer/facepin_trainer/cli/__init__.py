"""The `facepin-trainer` command."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

from facepin.cli import dispatch
from facepin.errors import MissingExtraError

COMMANDS = {
    "train": ("train", "train a model on labelled images"),
    "evaluate": ("evaluate", "measure a model's error on labelled images"),
    "check": ("check", "show what labelled data holds, and what is wrong with it"),
    "convert": ("convert", "write labelled data in another format"),
    "predict": ("predict", "label new images with a model"),
    "import": ("import_model", "convert a dlib or OpenCV model"),
    "export": ("export", "write a model or the detector as an ONNX file"),
    "label": ("label", "label photos of faces with 68 points, using MediaPipe"),
    "synthesise": ("synthesise", "turn and cover labelled faces, to train a face model on"),
    "train-detector": ("train_detector", "train a face detector"),
    "fit-head": ("fit_head", "train the regressor behind head pose and depth"),
    "rebuild": ("rebuild", "make the bundled models from their sources"),
}
_TRAINER_EXTRA = ("jinja2", "matplotlib", "psutil", "scipy", "threadpoolctl", "yaml")


def main(argv: Sequence[str] | None = None) -> int:
    if not all(map(find_spec, _TRAINER_EXTRA)):
        print(MissingExtraError("facepin-trainer", "trainer"), file=sys.stderr)
        return 1
    return dispatch("facepin-trainer", __name__, COMMANDS, argv)

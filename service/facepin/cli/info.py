"""The `facepin info` command, which prints a model's card."""

import argparse
import json
import textwrap
from typing import Any

from facepin.io.atomic import naming

_COMMERCIAL_USE = {True: "allowed", False: "not allowed", None: "not stated"}
_INDENT = 17


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a name, such as face-detector, or a model file (default: all bundled models)",
    )
    parser.add_argument("--json", action="store_true", help="a line of JSON for each model")


def run(args: argparse.Namespace) -> int:
    from facepin.detection import DEFAULT_DETECTOR, Detector
    from facepin.detection.detector import BUNDLED_FILE
    from facepin.model.bundled import bundled_names, find_model
    from facepin.model.container import VERSION_DIGITS
    from facepin.model.file import read_model

    for index, source in enumerate([args.model] if args.model else bundled_names()):
        is_detector = source == DEFAULT_DETECTOR
        path = BUNDLED_FILE if is_detector else find_model(source)
        loaded = Detector() if is_detector else read_model(path)
        card = loaded.card.model_dump(mode="json")
        facts: dict[str, Any] = {"name": path.stem, "version": loaded.checksum[:VERSION_DIGITS]}
        facts |= {"points": len(card["point_names"]), **card}
        facts["size_bytes"] = path.stat().st_size
        text = json.dumps(facts) if args.json else "\n" * bool(index) + _as_text(facts, is_detector)
        with naming("standard output"):
            print(text)
    return 0


def _as_text(facts: dict[str, Any], is_detector: bool) -> str:
    needs_boxes = "no, it fits the whole image" if facts["whole_image"] else "yes"
    if facts["finds"]:
        needs_boxes = f"no, it searches a photo for {facts['finds']}"
    errors = [
        f"{data_set}: " + ", ".join(f"{measure}={value:g}" for measure, value in measures.items())
        for data_set, measures in facts["errors"].items()
    ]
    settings = facts["settings"].items()
    lines = {
        "Model": facts["name"],
        "Version": facts["version"],
        "Description": facts["description"],
        "Method": facts["method"],
        "Points": f"{facts['points']}" + (f" ({facts['scheme']})" if facts["scheme"] else ""),
        "Object": {True: "a face", False: "not a face", None: ""}[facts["is_face"]],
        "Two-sided": "yes" if facts["two_sided"] else "",
        "Needs boxes": "" if is_detector else needs_boxes,
        "Size": f"{facts['size_bytes'] / 1e6:.2f} MB",
        "Training data": facts["training_data"] or "not stated",
        "Licence": facts["licence"],
        "Commercial use": _COMMERCIAL_USE[facts["commercial_use"]],
        "Attribution": facts["attribution"],
        "Errors": "\n".join(errors) or "not measured",
        "Settings": ", ".join(f"{name}={json.dumps(value)}" for name, value in settings),
        "Recipe": facts["recipe"],
        "Parents": ", ".join(f"{name} {version}" for name, version in facts["parents"].items()),
        "Point names": " ".join(facts["point_names"]),
        "Mirror pairs": " ".join(f"{first}-{second}" for first, second in facts["mirror_pairs"]),
    }
    return "\n".join(_labelled(label, text) for label, text in lines.items() if text)


def _labelled(label: str, text: str) -> str:
    # A model file may come from anyone, so its text must not send control codes to the terminal.
    text = "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
    wrapper = textwrap.TextWrapper(83, break_long_words=False, break_on_hyphens=False)
    wrapped = [line for paragraph in text.splitlines() for line in wrapper.wrap(paragraph)]
    return f"{label}:".ljust(_INDENT) + ("\n" + " " * _INDENT).join(wrapped)

"""Measure facepin, and print each published table as Markdown: python benchmarks DATA [TABLE...]

Needs Linux, the `dev` extra, wrk, chromium, npm, and dlib's model (Debian's libdlib-data).
"""

import argparse
import sys
import time
import traceback
from pathlib import Path

import derived
import detection
import export
import faces
import fairness
import features
import id_photos
import landmarker
import mesh
import parts
import photos
import serving
import smoothing
import training
from context import Interpreter, RunOptions
from report import describe_machine

# The accuracy tables can run on a busy machine. The timing tables need an idle one.
ACCURACY = {
    "errors": faces.errors,
    "landmarker": landmarker.fair_errors,
    "hard-starts": faces.hard_starts,
    "fairness": fairness.by_group,
    "detection": detection.against_yunet,
    "parts": parts.eyes_and_lips,
    "derived": derived.accuracy,
    "id-photos": id_photos.verdicts,
    "smoothing": smoothing.jitter_and_lag,
    "mesh": mesh.accuracy,
    "training": training.own_data,
    "fine-tuning": training.fine_tuning,
    "bare-photos": training.bare_photos,
}
TIMING = {
    "speed": faces.speed,
    "photos": photos.in_python,
    "http": serving.throughput,
    "storm": serving.retry_storm,
    "mix": serving.mixed_load,
    "start": serving.start_up,
    "features": features.every_interface,
    "mesh-speed": mesh.speed,
    "export": export.in_onnxruntime,
    "browser": export.in_browser,
}
TABLES = ACCURACY | TIMING
GROUPS = {"accuracy": ACCURACY, "timing": TIMING}


def parse_arguments() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
    add = parser.add_argument
    add("data", type=folder, help="the folder that holds 300w/, aflw/ and the other data sets")
    add("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(GROUPS | TABLES)}")
    add("--mediapipe", type=folder, metavar="PYTHON", help="a Python that has the label extra")
    add("--labels", type=folder, help="the output of `facepin-trainer label` for FairFace")
    add("--own", type=folder, nargs="+", default=[], help="folders with a train and a test part")
    add("--yolo", type=folder, nargs="+", default=[], help="YOLO pose sets, for bare-photos")
    add("--head-meshes", type=folder, help="the rebuild's head-meshes.npz, to render eyes from")
    add("--validation", action="store_true", help="use validation data instead of the test sets")
    add("--most", type=int, metavar="N", help="a trial run, on N images of each set")
    add("--out", type=Path, default="benchmark-results", help="the folder to save the tables in")
    args = parser.parse_intermixed_args()
    if unknown := set(args.tables) - set(GROUPS | TABLES):
        parser.error(f"no table {min(unknown)}: choose from {', '.join(GROUPS | TABLES)}")
    folders = args.data, args.mediapipe, args.labels, args.head_meshes, *args.own, *args.yolo
    for path in filter(None, folders):
        if not path.exists():
            parser.error(f"{path} does not exist")
    return args


def main() -> int:
    args = parse_arguments()
    mediapipe = args.mediapipe and Interpreter(args.mediapipe)
    run = RunOptions(
        args.data,
        args.validation,
        args.most,
        mediapipe,
        args.labels,
        args.own,
        args.yolo,
        args.head_meshes,
    )
    names = [name for word in args.tables or TABLES for name in GROUPS.get(word, [word])]
    args.out.mkdir(parents=True, exist_ok=True)
    machine, failed = describe_machine(run), []
    print(machine, flush=True)
    for name in dict.fromkeys(names):
        start, parts = time.perf_counter(), [machine]
        try:
            for table in TABLES[name](run):
                print(table, flush=True)
                parts.append(table)
                (args.out / f"{name}.md").write_text("\n".join(parts), "utf-8")
        except Exception:  # One failed table must not stop the others.
            traceback.print_exc()
            failed.append(name)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if failed:
        print(f"These tables failed: {' '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

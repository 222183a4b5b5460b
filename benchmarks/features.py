"""Measure detection, crops, pose, eye openings and tracking with one model, in under a minute.

Needs dlib, its published 68-point model and the YuNet file.
"""

import argparse
from pathlib import Path

import cv2

from facepin.aligner import Aligner
from facepin.detection import Detector
from feature_figures import detection, stills, video
from peers.faces import DATA
from peers.markdown import print_table

PARTS = {"detection": detection.measure, "stills": stills.measure, "video": video.measure}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a bundled name or a file; the default model otherwise")
    parser.add_argument("--shared", type=Path, default=DATA.parent, help="the folder of data sets")
    parser.add_argument("--only", choices=PARTS)
    args = parser.parse_args()

    cv2.setNumThreads(1)
    aligner = Aligner(args.model)
    detector = Detector(args.shared / "models/face_detection_yunet_2023mar.onnx")
    for name in [args.only] if args.only else PARTS:
        figures = PARTS[name](aligner, detector, args.shared)
        print_table([{name.title(): what, aligner.name: value} for what, value in figures])
        print()


if __name__ == "__main__":
    main()

"""Time decoding for one face against OpenCV's grey `imdecode`, on one core, in about 15 s."""

import argparse
import io
import timeit
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from facepin.imaging import decode_image, read_header
from peers.faces import DATA
from peers.markdown import print_table

SMALL, LARGE = (640, 480), (4000, 3000)
CASES = [
    ("JPEG", SMALL, {}),
    ("JPEG", LARGE, {}),
    ("JPEG", LARGE, {"restart_marker_rows": 1}),
    ("JPEG", LARGE, {"progressive": True}),
    ("PNG", SMALL, {}),
    ("WEBP", SMALL, {}),
]
WINDOW = np.array([[0.3, 0.25, 0.7, 0.6]])  # in fractions of the picture


def milliseconds(function, repeats):
    return f"{1000 * min(timeit.repeat(function, number=1, repeat=repeats)):.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, default=DATA / "photos")
    photos = parser.parse_args().photos.glob("*.jpg")
    photo = max(map(Image.open, photos), key=lambda image: image.width * image.height)
    cv2.setNumThreads(1)

    rows = []
    for format_name, size, options in CASES:
        stream = io.BytesIO()
        photo.resize(size).save(stream, format_name, quality=90, **options)
        data = stream.getvalue()
        ways = {
            "OpenCV": partial(cv2.imdecode, np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE),
            "Header": partial(read_header, data),
            "Whole": partial(decode_image, data),
            "One face": partial(decode_image, data, windows=WINDOW * (size * 2)),
            "Colour": partial(decode_image, data, colour=True),
        }
        name = ", ".join([f"{format_name} {size[0]} x {size[1]}", *options])
        repeats = 50 if size == SMALL else 5
        times = {way: milliseconds(function, repeats) for way, function in ways.items()}
        rows.append({"Image": name, "KB": str(len(data) // 1000), **times})
    print_table(rows)


if __name__ == "__main__":
    main()

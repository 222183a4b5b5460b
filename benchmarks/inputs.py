"""Reads the benchmarks' data sets, and makes test photos of fixed sizes from real ones."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from context import RunOptions
from facepin import Detector, read_image
from facepin.batch.box_table import read_box_table
from facepin.geometry import Array, Pixels, overlaps
from facepin.imaging.video import Video
from facepin_trainer.evaluation import metrics
from facepin_trainer.shapes import mean_of_present
from peers.faces import Faces, read_faces

SMALL, LARGE = (640, 480), (4000, 3000)
YAWS = ("under 30°", "30 to 60°", "over 60°")
FAILURE = 7  # A fit fails if its `box_errors` value is over this.
MATCH = 0.3  # the least IoU of a detected box with a labelled one
_JPEG_QUALITY = 88


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_aflw(run: RunOptions, folder: Path | None = None) -> tuple[Faces, list[dict[str, str]]]:
    """Returns AFLW's labelled faces, and each one's row of faces.csv."""
    folder = folder or run.aflw
    faces = read_faces([folder], "boxes.csv", choose=run.some)
    rows = {row["file"]: row for row in read_csv(folder / "faces.csv")}
    return faces, [rows[path.name] for path in faces.paths]


def yaws_of(rows: Sequence[dict[str, str]]) -> Array:
    return np.array([abs(float(row["yaw"])) for row in rows])


def by_yaw(yaws: Array) -> dict[str, Array]:
    return {name: np.digitize(yaws, (30, 60)) == group for group, name in enumerate(YAWS)}


def box_errors(landmarks: Array, faces: Faces) -> Array:
    """Each face's mean error in % of the square root of its box's area; NaN if it has no answer."""
    sides = np.sqrt((faces.boxes[:, 2:] - faces.boxes[:, :2]).prod(axis=1))
    return 100 * mean_of_present(metrics.distances(landmarks, faces.shapes)) / sides


def detect_labelled(detector: Detector, faces: Faces) -> dict[int, Array]:
    """Maps the index of each labelled face that the detector finds to the detected five points."""
    points = {}
    for index, (path, box) in enumerate(zip(faces.paths, faces.boxes, strict=True)):
        found = detector.detect(read_image(path, colour=detector.needs_colour).pixels)
        shared = overlaps(found.boxes, box[None])[:, 0]
        if shared.max(initial=0) >= MATCH:
            points[index] = found.five_points[shared.argmax()]
    return points


def starts(images: Sequence[Pixels], **start: Array) -> list[tuple[Pixels, dict[str, list]]]:
    """Pairs each image with its start for the aligners, as in `starts(images, boxes=boxes)`."""
    ((kind, places),) = start.items()
    return [(image, {kind: place}) for image, place in zip(images, places.tolist(), strict=True)]


@dataclass(frozen=True)
class BoxedPhoto:
    pixels: Pixels
    jpeg: bytes
    boxes: list[list[int]]

    @property
    def query(self) -> str:
        return "&".join(f"box={','.join(map(str, box))}" for box in self.boxes)


def single_faces(run: RunOptions, size: tuple[int, int]) -> list[BoxedPhoto]:
    """The largest photos, scaled to this height, and cropped or padded to this width.

    A face keeps its vertical position, which decides how many JPEG rows must be decoded. The
    padding mirrors the photo's rightmost eighth, so it takes as long to decode as real content and
    holds no second face.
    """
    (width, height), photos = size, []
    for image, box in _largest_first(run, 6 if size == LARGE else 16):
        scale = height / len(image)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        scaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=method)
        left = max(0, round(scale * box[:, 0].mean() - width / 2))
        edge = scaled[:, : -scaled.shape[1] // 8 : -1]
        whole = np.hstack([scaled[:, left:], np.pad(edge, ((0, 0), (0, width), (0, 0)), "reflect")])
        photos.append(_photo(whole[:, :width], [box * scale - (left, 0)]))
    return photos


def eight_faces(run: RunOptions) -> list[BoxedPhoto]:
    """Small mosaics that faces fill from top to bottom, so that every row is decoded."""
    faces, cell = _largest_first(run, 16), np.array(SMALL) // (4, 2)
    photos = []
    for first in range(0, len(faces), 4):
        canvas, boxes = np.zeros((*SMALL[::-1], 3), np.uint8), []
        for place, (row, column) in enumerate(np.ndindex(2, 4)):
            image, box = faces[(first + place) % len(faces)]
            scale = 0.6 * cell.min() / np.ptp(box, axis=0).max()
            small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            shift = cell / 2 - scale * box.mean(axis=0)
            left, top = cell * (column, row)
            canvas[top:, left:][: cell[1], : cell[0]] = cv2.warpAffine(
                small, np.c_[np.eye(2), shift], cell.tolist(), borderMode=cv2.BORDER_REPLICATE
            )
            boxes.append(box * scale + shift + (left, top))
        photos.append(_photo(canvas, boxes))
    return photos


def first_frames(run: RunOptions, clip: Path, count: int) -> list[Pixels]:
    return [pixels for _, pixels in islice(Video(clip), min(count, run.most or count))]


def _largest_first(run: RunOptions, count: int) -> list[tuple[Pixels, Array]]:
    table = read_box_table(run.photos / "boxes.csv")
    names = sorted(table, key=lambda name: -(run.photos / name).stat().st_size)
    return [
        (read_image(run.photos / name, colour=True).pixels, np.reshape(table[name][0], (2, 2)))
        for name in run.some(names[:count])
    ]


def _photo(image: Pixels, boxes: list[Array]) -> BoxedPhoto:
    jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    corners = np.rint(boxes).astype(int).reshape(-1, 4).tolist()
    return BoxedPhoto(np.ascontiguousarray(image), jpeg.tobytes(), corners)

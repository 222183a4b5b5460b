"""The detector's recall and false positives, compared with YuNet's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from context import RunOptions
from facepin import Detector, find_faces, read_image
from facepin.detection import DEFAULT_THRESHOLD
from facepin.finding import load_aligner
from facepin.geometry import Array, Pixels, box_around, overlaps
from facepin.io.paths import find_images
from facepin.model.bundled import DEFAULT_MODEL
from facepin.pipeline.options import parse_options
from facepin.pipeline.pipeline import Pipeline
from inputs import (
    FAILURE,
    MATCH,
    box_errors,
    by_yaw,
    read_aflw,
    read_csv,
    yaws_of,
)
from peers.faces import Faces, read_faces
from report import percent, table

Figure = tuple[str, str]  # the measure, and its value

BLUR_THRESHOLD = 0.2  # As in examples/recipes/blur_faces.py.
LEAST_GROUP = 300  # FairFace groups with fewer faces are too noisy to rank.


@dataclass(frozen=True)
class Finder:
    """A detector, whose doubtful boxes the landmarks' score settles unless it stands `alone`."""

    detector: Detector
    alone: bool = False

    def read(self, path: Path) -> Pixels:
        return read_image(path, colour=self.detector.needs_colour).pixels

    def find(self, image: Pixels, threshold: float = DEFAULT_THRESHOLD) -> tuple[Array, Array]:
        """The boxes and their detection scores."""
        if self.alone:
            found = self.detector.detect(image, threshold=threshold)
            return found.boxes, found.scores
        options = parse_options({"threshold": threshold})
        faces = Pipeline([load_aligner()], self.detector).align(image, options)["faces"]
        boxes = np.reshape([face["box"] for face in faces], (-1, 4))
        return boxes, np.array([face["detection_score"] for face in faces])


def against_yunet(run: RunOptions) -> Iterator[str]:
    rows, ours = defaultdict(dict), Detector()
    for title, finder, parts in (
        ("facepin", Finder(ours), PARTS),
        ("Its detector alone", Finder(ours, alone=True), (_wider, _masks)),
        ("YuNet", Finder(Detector(run.yunet), alone=True), PARTS),
    ):
        for part in parts:
            for measure, value in part(run, finder):
                rows[measure] |= {"Measure": measure, title: value}
    method = f"""
        A box matches a labelled face at an IoU of {MATCH}, which is low so that no way of drawing
        boxes is favoured. Average precision is at a threshold of 0.1, and the rest at the default.
        YuNet was trained on WIDER FACE, and facepin's detector was not. {DEFAULT_MODEL} starts from
        the detector's five points, and fails if its error is over {FAILURE} % of the square root of
        the true box's area. Each FairFace picture is pasted, 48 to 224 px across, on a part of a
        WIDER photo; groups of under {LEAST_GROUP} are not ranked."""
    yield table("Detection", list(rows.values()), method)


def _half_if_tuning(run: RunOptions, items: list) -> Sequence:
    return run.some(sorted(items)[:: 2 if run.validation else 1])


def _wider(run: RunOptions, finder: Finder) -> Iterator[Figure]:
    labels = defaultdict(list)
    for row in read_csv(run.data / "wider/boxes.csv"):
        labels[row.pop("file")].append([float(value) for value in row.values()])
    scores, matched, reports, found, blurred, faces = [], [], [], [], [], []
    for name in _half_if_tuning(run, list(labels)):
        image, boxes = finder.read(run.data / "wider" / name), np.array(labels[name])
        doubtful = finder.find(image, threshold=0.1)
        scores += doubtful[1].tolist()
        matched += _matches(*doubtful, boxes)
        reported = finder.find(image)
        reports += [is_face for is_face, _, _ in _matches(*reported, boxes)]
        found += _are_found(boxes, reported[0]).tolist()
        if finder.alone:
            blurred.append(_are_found(boxes, finder.find(image, BLUR_THRESHOLD)[0]))
        faces.append(boxes)
    is_face, *lists = np.array(matched, bool)[np.argsort(scores)[::-1]].T
    totals = np.concatenate(faces)[:, 4:].sum(axis=0)
    for title, is_listed, total in zip(("easy", "medium"), lists, totals, strict=True):
        # A face that is not on the list counts neither as found nor as a false alarm.
        hits = is_listed[is_listed | ~is_face]
        yield f"WIDER, {title}: average precision", f"{_average_precision(hits, total):.3f}"
    sides = [(boxes[:, 2:4] - boxes[:, :2]).max(axis=1) for boxes in faces]
    groups = np.digitize(np.concatenate(sides), (32, 48, 96))
    for group, title in (3, "from 96 px"), (2, "of 48 to 96 px"), (1, "of 32 to 48 px"):
        hits = np.array(found)[groups == group]
        yield f"WIDER: {len(hits)} faces {title}, found, %", percent(hits)
    yield "WIDER: reports that are faces, %", percent(np.array(reports))
    if blurred:
        missed = [~hits[side >= 32] for hits, side in zip(blurred, sides, strict=True)]
        start = f"WIDER at a threshold of {BLUR_THRESHOLD}"
        yield f"{start}: faces from 32 px missed, %", percent(np.concatenate(missed))
        photos = np.array([each.any() for each in missed if len(each)])
        yield f"{start}: {len(photos)} photos with such faces, one missed, %", percent(photos)


def _are_found(labelled: Array, boxes: Array) -> Array:
    return (overlaps(labelled[:, :4], boxes) >= MATCH).any(axis=1)


def _matches(boxes: Array, scores: Array, labels: Array) -> list[tuple[bool, bool, bool]]:
    """Matches boxes to labelled faces, in falling order of score, and each face at most once.

    Returns for each box whether it matched, and whether its face is in WIDER's easy subset and in
    its medium subset.
    """
    outcomes, shared = [(False, False, False)] * len(boxes), overlaps(boxes, labels[:, :4])
    taken = set()
    for index in np.argsort(scores)[::-1]:
        face = shared[index].argmax()
        if shared[index, face] >= MATCH and face not in taken:
            taken.add(face)
            outcomes[index] = True, *labels[face, 4:]
    return outcomes


def _average_precision(hits: Array, total: float) -> float:
    """The area under the interpolated precision curve. `hits` are in falling order of score."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / total


def _masks(run: RunOptions, finder: Finder) -> Iterator[Figure]:
    paths = _half_if_tuning(run, list(find_images([run.data / "masks"])))
    hits = np.array([len(finder.find(finder.read(path))[0]) > 0 for path in paths])
    yield f"Masks: {len(paths)} photos, with a face found, %", percent(hits)


def _some_of_300w(run: RunOptions) -> Faces:
    def choose(items: Sequence) -> Sequence:
        return run.some(items[:: max(len(items) // 200, 1)])

    return read_faces(run.ibug, "boxes.csv", choose=choose)


def _aligned(finder: Finder, image: Pixels, truth: Array) -> Array:
    """The landmarks of the reported face that overlaps the points `truth` most, or else NaN."""
    faces = find_faces(image, detector=finder.detector)
    boxes = np.reshape([face.box for face in faces], (-1, 4))
    shared = overlaps(boxes, box_around(truth[~np.isnan(truth[:, 0])])[None])[:, 0]
    return faces[shared.argmax()].landmarks if shared.max(initial=0) >= MATCH else truth * np.nan


def _rolled(run: RunOptions, finder: Finder) -> Iterator[Figure]:
    faces, rng, landmarks = _some_of_300w(run), np.random.default_rng(0), []
    for path, truth in zip(faces.paths, faces.shapes, strict=True):
        image = finder.read(path)
        matrix = cv2.getRotationMatrix2D(truth.mean(axis=0).tolist(), rng.uniform(50, 310), 1)
        rolled = cv2.warpAffine(image, matrix, image.shape[1::-1])
        points = _aligned(finder, rolled, truth @ matrix[:, :2].T + matrix[:, 2])
        landmarks.append((points - matrix[:, 2]) @ matrix[:, :2])
    hits = box_errors(np.array(landmarks), faces) <= FAILURE
    yield f"300-W: {len(hits)} faces rolled by 50 to 310°, found and aligned, %", percent(hits)


def _small_in_large(run: RunOptions, finder: Finder) -> Iterator[Figure]:
    """Each face's photo is reduced until its box is 40 px high, and pasted on one large sheet."""
    faces, boxes = _some_of_300w(run), []
    size = (1000, 1500) if run.most else (4000, 6000)
    sheet = np.full((*size, 3) if finder.detector.needs_colour else size, 110, np.uint8)
    for index, (path, truth) in enumerate(zip(faces.paths, faces.shapes, strict=True)):
        box = box_around(truth)
        box[1] -= 0.3 * (box[3] - box[1])  # The points leave out the forehead.
        scale, (top, left) = 40 / (box[3] - box[1]), 251 * np.array(divmod(index, size[1] // 251))
        photo = cv2.resize(finder.read(path), None, None, scale, scale, cv2.INTER_AREA)[:251, :251]
        sheet[top:, left:][: len(photo), : photo.shape[1]] = photo
        boxes.append(box * scale + (left, top, left, top))
    hits = _are_found(np.array(boxes), finder.find(sheet)[0])
    yield f"300-W: {len(hits)} faces of 40 px in 24 megapixels, found, %", percent(hits)


def _aflw(run: RunOptions, finder: Finder) -> Iterator[Figure]:
    faces, details = read_aflw(run)
    landmarks = np.array(
        [
            _aligned(finder, finder.read(path), truth)
            for path, truth in zip(faces.paths, faces.shapes, strict=True)
        ]
    )
    errors = box_errors(landmarks, faces)
    for title, flags in (("missed", np.isnan(errors)), ("missed or failed", ~(errors <= FAILURE))):
        for yaw, members in by_yaw(yaws_of(details)).items():
            yield f"AFLW, yaw {yaw}: {title}, %", percent(flags[members])


def _fairface(run: RunOptions, finder: Finder) -> Iterator[Figure]:
    rng, people, hits = np.random.default_rng(0), run.some(read_csv(run.fairface)), []
    paths = _half_if_tuning(run, list((run.data / "wider").glob("*.jpg")))
    scenes = [finder.read(path) for path in paths]
    for person in people:
        scene, side = scenes[rng.integers(len(scenes))], round(48 * (224 / 48) ** rng.random())
        top, left = rng.integers(np.subtract(scene.shape[:2], 319))
        photo, (x, y) = scene[top:, left:][:320, :320].copy(), rng.integers(321 - side, size=2)
        face = finder.read(run.fairface.parent / person["file"])
        photo[y:, x:][:side, :side] = cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA)
        box = np.array([[x, y, x, y]]) + side * np.array([0.15, 0.1, 0.85, 0.9])
        hits.append(_are_found(box, finder.find(photo)[0])[0])
    found = np.array(hits)
    yield "FairFace: faces found, %", percent(found)
    for attribute in ("age", "gender", "race"):
        groups = np.array([person[attribute] for person in people])
        gap, group = min(
            (found[groups == group].mean() - found[groups != group].mean(), group)
            for group, size in zip(*np.unique(groups, return_counts=True), strict=True)
            if size >= LEAST_GROUP or run.most
        )
        yield f"FairFace, by {attribute}: the group found least", str(group)
        yield f"FairFace, by {attribute}: that group against the rest, points", f"{100 * gap:+.1f}"


PARTS = _wider, _masks, _rolled, _small_in_large, _aflw, _fairface

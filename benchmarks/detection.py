"""The detector's recall and false positives, compared with YuNet's."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from context import RunOptions
from facepin import Aligner, Detector, read_image
from facepin.detection import DEFAULT_THRESHOLD
from facepin.geometry import Array, Pixels, overlaps
from facepin.model.bundled import DEFAULT_MODEL
from inputs import (
    FAILURE,
    MATCH,
    box_errors,
    by_yaw,
    detect_labelled,
    read_aflw,
    read_csv,
    yaws_of,
)
from report import percent, table

Figure = tuple[str, str]  # the measure, and its value

LEAST_GROUP = 300  # FairFace groups with fewer faces are too noisy to rank.


def against_yunet(run: RunOptions) -> Iterator[str]:
    rows = defaultdict(dict)
    for title, detector in (("facepin", Detector()), ("YuNet", Detector(run.yunet))):
        for part in (_wider, _aflw, _fairface):
            for measure, value in part(run, detector):
                rows[measure] |= {"Measure": measure, title: value}
    method = f"""
        A box matches a labelled face at an IoU of {MATCH}, which is low so that no way of drawing
        boxes is favoured. All but average precision are at the default threshold. YuNet was trained
        on WIDER FACE, and facepin's detector was not. On AFLW, {DEFAULT_MODEL} starts from the
        detector's five points, and fails if its error is over {FAILURE} % of the square root of the
        true box's area. Each FairFace picture is pasted, 48 to 224 px across, on a part of a WIDER
        photo; groups of under {LEAST_GROUP} are not ranked."""
    yield table("Detection", list(rows.values()), method)


def _read(path: Path, detector: Detector) -> Pixels:
    return read_image(path, colour=detector.needs_colour).pixels


def _wider(run: RunOptions, detector: Detector) -> Iterator[Figure]:
    labels = defaultdict(list)
    for row in read_csv(run.data / "wider/boxes.csv"):
        labels[row.pop("file")].append([float(value) for value in row.values()])
    names = run.some(sorted(labels)[:: 2 if run.validation else 1])
    scores, matched = [], []
    for name in names:
        found = detector.detect(_read(run.data / "wider" / name, detector), threshold=0.1)
        scores += found.scores.tolist()
        matched += _matches(found.boxes, found.scores, np.array(labels[name]))
    best_first = np.argsort(scores)[::-1]
    is_face, *lists = np.array(matched, bool)[best_first].T
    reported = np.array(scores)[best_first] >= DEFAULT_THRESHOLD
    totals = np.concatenate([labels[name] for name in names])[:, 4:].sum(axis=0)
    for title, is_listed, total in zip(("easy", "medium"), lists, totals, strict=True):
        # As in WIDER's protocol, matches with faces outside this subset are ignored.
        hits = is_listed[is_listed | ~is_face]
        yield f"WIDER, {title}: average precision", f"{_average_precision(hits, total):.3f}"
        yield f"WIDER, {title}: faces found, %", f"{100 * is_listed[reported].sum() / total:.1f}"
    yield "WIDER: reports that are faces, %", percent(is_face[reported])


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


def _aflw(run: RunOptions, detector: Detector) -> Iterator[Figure]:
    (faces, details), aligner = read_aflw(run), Aligner()
    landmarks = np.full_like(faces.shapes, np.nan)
    for index, points in detect_labelled(detector, faces).items():
        landmarks[index] = aligner.fit(faces.images[index], five_points=points).landmarks[0]
    errors = box_errors(landmarks, faces)
    for title, flags in (("missed", np.isnan(errors)), ("missed or failed", ~(errors <= FAILURE))):
        for yaw, members in by_yaw(yaws_of(details)).items():
            yield f"AFLW, yaw {yaw}: {title}, %", percent(flags[members])


def _fairface(run: RunOptions, detector: Detector) -> Iterator[Figure]:
    rng, people, hits = np.random.default_rng(0), run.some(read_csv(run.fairface)), []
    paths = sorted((run.data / "wider").glob("*.jpg"))[:: 2 if run.validation else 1]
    scenes = [_read(path, detector) for path in run.some(paths)]
    for person in people:
        scene, side = scenes[rng.integers(len(scenes))], round(48 * (224 / 48) ** rng.random())
        top, left = rng.integers(np.subtract(scene.shape[:2], 319))
        photo, (x, y) = scene[top:, left:][:320, :320].copy(), rng.integers(321 - side, size=2)
        face = _read(run.fairface.parent / person["file"], detector)
        photo[y:, x:][:side, :side] = cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA)
        box = np.array([[x, y, x, y]]) + side * np.array([0.15, 0.1, 0.85, 0.9])
        hits.append((overlaps(detector.detect(photo).boxes, box) >= MATCH).any())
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

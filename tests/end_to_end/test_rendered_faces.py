"""The accuracy of the bundled models and detector on twelve rendered heads.

These checks need no data set, so every clone runs them. rendered_faces/render.py made the pictures
and their true points. They catch a broken model; they say little about accuracy on photographs.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from facepin import Aligner, Detector, find_faces, head_pose, read_image
from facepin.detection.search import SURE_SCORE
from facepin.geometry import overlaps
from facepin.model.bundled import bundled_names
from facepin.schemes import IBUG68

FOLDER = Path(__file__).with_name("rendered_faces")
FACES = json.loads((FOLDER / "faces.json").read_text())
IMAGES = [read_image(FOLDER / face["file"]).pixels for face in FACES]
BOXES = np.array([face["box"] for face in FACES])
POINTS = np.array([[point or [np.nan] * 2 for point in face["points"]] for face in FACES])
YAWS = np.array([face["yaw"] for face in FACES])

# The greatest mean error allowed for yaws under and over 30 degrees, in % of the square root of the
# box's area. Each is about a tenth above the measured error. The tree-only models are not meant for
# turned faces.
CEILINGS = {
    "face68-open": (2.15, 3.2),
    "face68": (1.9, 2.95),
    "face68-ert": (2.15, np.inf),
    "face68-lbf": (2.4, np.inf),
}
DETECTOR_CEILINGS = (4.7, 8.5)
BARE_PHOTO_CEILINGS = (2.15, 3.4)


def mean_errors(found, true=POINTS):
    """Returns the mean error of the near-frontal faces, and that of the turned ones."""
    sides = np.sqrt((BOXES[:, 2:] - BOXES[:, :2]).prod(axis=1))
    errors = 100 * np.nanmean(np.linalg.norm(np.array(found) - true, axis=2), axis=1) / sides
    return np.array([errors[abs(YAWS) < 30].mean(), errors[abs(YAWS) >= 30].mean()])


def errors_from_boxes(aligner):
    return mean_errors([face.landmarks for (face,) in map(aligner.align, IMAGES, BOXES)])


@pytest.mark.parametrize("name", bundled_names())
def test_the_error_stays_under_its_ceiling(name):
    np.testing.assert_array_less(errors_from_boxes(Aligner(name)), CEILINGS[name])


@pytest.mark.parametrize("name", bundled_names())
def test_a_model_with_two_corrupted_stages_exceeds_the_ceiling(name):
    model = Aligner(name).model
    corrupted = [replace(stage, leaves=stage.leaves[:, ::-1].copy()) for stage in model.stages[-2:]]
    spoiled = Aligner(replace(model, stages=(*model.stages[:-2], *corrupted)))
    assert (errors_from_boxes(spoiled) > CEILINGS[name]).any()


def test_the_detector_finds_each_face_once_and_places_its_five_points():
    detections = list(map(Detector().detect, IMAGES))
    assert [(found.scores >= SURE_SCORE).sum() for found in detections] == [1] * len(FACES)
    # By itself it may report one doubtful ear. The next test shows that the pipeline drops it.
    assert sum(map(len, detections)) <= len(FACES) + 1
    # The true boxes end at the brows and the detector's at the hairline, so the IoU is at most 0.8.
    assert (
        overlaps(np.array([found.boxes[0] for found in detections]), BOXES).diagonal().min() > 0.5
    )
    true = IBUG68.five_points(POINTS)
    errors = mean_errors([found.five_points[0] for found in detections], true)
    np.testing.assert_array_less(errors, DETECTOR_CEILINGS)


def test_a_bare_photo_gives_the_landmarks_and_the_yaw():
    landmarks = [face.landmarks for (face,) in map(find_faces, IMAGES)]
    np.testing.assert_array_less(mean_errors(landmarks), BARE_PHOTO_CEILINGS)
    assert abs([head_pose(each).yaw for each in landmarks] - YAWS).mean() < 3

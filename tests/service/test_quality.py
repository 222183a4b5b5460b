import csv
import pickle

import cv2
import numpy as np
import pytest

from facepin import Aligner, face_quality, find_faces
from facepin.batch.formats import CsvFormat
from facepin.derived.pose import fit_heads
from facepin.derived.quality import KEYS, SUGGESTED_LEAST, judge_faces
from facepin.errors import OptionError
from facepin.pipeline.options import parse_options
from facepin.pipeline.pipeline import Pipeline
from sample_face import PHOTO, landmarks

RANDOM = np.random.default_rng(0)
GRAIN = RANDOM.normal(0, 1, PHOTO.shape[:2])[..., None]
BLURRED = cv2.GaussianBlur(PHOTO, (0, 0), 1.6)
MIDDLE = round(landmarks()[30, 0])
OWN_PROBLEMS = {"too_small", "mouth_open"}  # The sample is small, and she smiles.


def measured(name, photos):
    return [getattr(face_quality(photo, landmarks()), name) for photo in photos]


def test_the_sample_is_good_but_for_its_size_and_smile():
    quality = face_quality(PHOTO, landmarks())
    assert quality.eye_distance == pytest.approx(43, abs=2)
    assert quality.problems == ["too_small", "mouth_open"]
    assert repr(face_quality(cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY), landmarks())) == repr(quality)


def test_the_tuple_keeps_its_six_fields_and_a_copy_keeps_the_rest():
    quality = pickle.loads(pickle.dumps(face_quality(PHOTO, landmarks())))
    eye_distance, sharpness, brightness, inside, eyes_covered, mouth_covered = quality
    assert (eye_distance, sharpness, brightness, inside) == tuple(
        getattr(quality, key) for key in SUGGESTED_LEAST
    )
    assert eyes_covered is mouth_covered is None and "too_small" in quality.problems


SPOILED = {
    "out of focus": (BLURRED, {"blurred"}),
    "moving": (cv2.blur(PHOTO, (7, 1)), {"blurred"}),
    "moving diagonally": (cv2.filter2D(PHOTO, -1, np.eye(5) / 5), {"blurred"}),
    "blurred and grainy": (BLURRED + 12 * GRAIN, {"blurred", "noisy"}),
    "blurred and sharpened": (3.0 * BLURRED - 2.0 * cv2.blur(BLURRED, (3, 3)), {"blurred"}),
    "pixelated": (cv2.blur(PHOTO, (4, 4))[2::4, 2::4].repeat(4, 0).repeat(4, 1), {"blurred"}),
    "grainy": (PHOTO + 14 * GRAIN, {"noisy"}),
    "dark": (PHOTO / 5, {"too_dark"}),
    "clipped": (PHOTO * 1.8, {"too_bright"}),
    "hazy": (PHOTO * 0.35 + 150, {"too_bright"}),
    "half lit": (np.hstack([PHOTO[:, :MIDDLE], PHOTO[:, MIDDLE:] / 3]), {"uneven_light"}),
    "without a chin": (PHOTO[: round(landmarks()[8, 1]) - 10], {"cut_off"}),
}


@pytest.mark.parametrize("name", SPOILED)
def test_each_fault_gets_its_own_name_and_no_other(name):
    photo, problems = SPOILED[name]
    quality = face_quality(photo.clip(0, 255).astype(np.uint8), landmarks())
    assert set(quality.problems) == problems | OWN_PROBLEMS


def test_enlarging_cures_the_size_but_adds_no_sharpness():
    small, large = (
        face_quality(cv2.resize(BLURRED, None, None, scale, scale), landmarks() * scale)
        for scale in (1, 4)
    )
    assert large.sharpness == pytest.approx(small.sharpness, abs=0.08)
    assert large.problems == ["blurred", "mouth_open"]


def test_noise_is_in_grey_levels():
    photos = [(PHOTO * 0.8 + 15 + sigma * GRAIN).clip(0, 255).astype(np.uint8) for sigma in (8, 16)]
    assert measured("noise", photos) == pytest.approx([8, 16], rel=0.25)


def test_darkness_lowers_brightness_and_hardly_sharpness():
    photos = [PHOTO, PHOTO // 3, PHOTO // 6, PHOTO * 0]
    assert (np.diff(measured("brightness", photos)) < 0).all()
    assert np.ptp(measured("sharpness", photos[:3])) < 0.1


def test_dark_skin_in_the_same_light_is_bright_enough():
    eyes = np.zeros(PHOTO.shape, np.uint8)
    cv2.fillPoly(eyes, landmarks()[36:48].reshape(2, 6, 2).round().astype(np.int32), (1, 1, 1))
    dark_skin, poor_light = measured("problems", [np.where(eyes, PHOTO, PHOTO // 4), PHOTO // 4])
    assert "too_dark" in poor_light and "too_dark" not in dark_skin


def test_the_share_inside_falls_as_the_photo_is_cut():
    middle = round(landmarks()[:, 0].mean())
    photos = [PHOTO[:, :width] for width in (512, middle + 25, middle, 100)]
    assert measured("inside", photos) == pytest.approx([1, 0.82, 0.5, 0], abs=0.06)


def test_a_tilted_head_is_turned():
    matrix = cv2.getRotationMatrix2D(landmarks()[30].tolist(), 25, 1)
    photo = cv2.warpAffine(PHOTO, matrix, PHOTO.shape[1::-1], flags=cv2.INTER_CUBIC)
    quality = face_quality(photo, landmarks() @ matrix[:, :2].T + matrix[:, 2])
    assert set(quality.problems) == {"turned"} | OWN_PROBLEMS


def test_covers_come_from_the_point_scores():
    scores = np.ones((3, 68))
    scores[1, 42:48] = scores[2, 48:] = 0
    quality = face_quality(PHOTO, [landmarks()] * 3, scores)
    assert quality.eyes_covered.tolist() == [False, True, False]
    assert quality.mouth_covered.tolist() == [False, False, True]
    assert quality.problems[1:] == [
        ["too_small", "eyes_covered", "mouth_open"],
        ["too_small", "mouth_covered"],
    ]


def test_a_face_tells_more_than_its_points():
    (face,) = find_faces(PHOTO)
    whole, bare = face_quality(PHOTO, face), face_quality(PHOTO, face.landmarks)
    assert whole.problems == bare.problems == ["too_small", "mouth_open"]
    assert whole.gaze_angle < 20 and (whole.eyes_covered, whole.mouth_covered) == (False, False)
    assert np.isnan(bare.gaze_angle) and bare.eyes_covered is None


@pytest.mark.parametrize(
    ("changed", "problems"),
    [
        (lambda outputs: {"irises": outputs["irises"] + (3, 0)}, {"looking_away", "mouth_open"}),
        (lambda _: {"eyes_shut": np.float32([0.7, 0.7])}, {"mouth_open"}),  # Narrow eyes.
        (lambda _: {"eyes_shut": np.float32([0, 1])}, {"eyes_shut", "mouth_open"}),
        (lambda _: {"mouth_shut": np.float32(1)}, set()),
        (lambda _: {"mouth_covered": np.float32(1)}, {"mouth_covered"}),
        (lambda _: {"mouth_covered": np.float32(0.3)}, {"mouth_covered", "mouth_open"}),
    ],
)
def test_the_close_ups_judge_the_eyes_and_the_mouth(changed, problems):
    (face,) = find_faces(PHOTO)
    face.outputs = {**face.outputs, **changed(face.outputs)}
    assert set(face_quality(PHOTO, face).problems) == problems | {"too_small"}


def test_a_result_and_its_csv_row_hold_the_verdict():
    aligner, box = Aligner(), [*landmarks().min(axis=0).tolist(), *landmarks().max(axis=0).tolist()]
    options = parse_options({"boxes": [box], "include": ["quality"]})
    result = Pipeline([aligner]).align(PHOTO, options)
    assert tuple(result["faces"][0]["quality"]) == KEYS
    table = CsvFormat(["face"], ["quality"], aligner)
    (row,) = csv.DictReader([table.header, table.lines(result)])
    assert row["problems"] == "too_small mouth_open" and None not in row


@pytest.mark.parametrize("scores", ["a", [[1], [1, 1]], np.ones(5), np.full(68, np.nan)])
def test_unusable_point_scores_are_refused(scores):
    with pytest.raises(OptionError, match="point_scores"):
        face_quality(PHOTO, landmarks(), scores)


def test_any_face_in_any_picture_has_finite_measures():
    faces = [landmarks(), landmarks() * 1e5, landmarks() - 1e4, np.ones((68, 2))]
    for image in (PHOTO[:1, :1], PHOTO[::-1, ::2, 0], np.dstack([PHOTO, PHOTO[..., 0]])):
        quality = face_quality(image, faces)
        shares = np.array([*quality[1:4], quality.glare, quality.side_shadow])
        assert ((shares >= 0) & (shares <= 1)).all() and all(quality.problems)
    assert face_quality(PHOTO, []).problems == []


def test_a_doubtful_cover_of_the_mouth_does_not_count_on_a_profile():
    (face,) = find_faces(PHOTO)
    face.outputs = {**face.outputs, "mouth_covered": np.float32(0.3)}
    heads = fit_heads(face)
    assert judge_faces(PHOTO, face, heads)[0]["mouth_covered"]
    heads["pose"][0] = -70
    assert not judge_faces(PHOTO, face, heads)[0]["mouth_covered"]

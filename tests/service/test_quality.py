import cv2
import numpy as np
import pytest

from facepin import face_quality
from facepin.derived.quality import SUGGESTED_LEAST
from facepin.errors import OptionError
from sample_face import PHOTO, landmarks


def measured(name, photos):
    return [getattr(face_quality(photo, landmarks()), name) for photo in photos]


def test_the_sample_is_good_but_for_its_size():
    quality = face_quality(PHOTO, landmarks())._asdict()
    assert quality["eye_distance"] == pytest.approx(43, abs=2)
    assert [name for name, least in SUGGESTED_LEAST.items() if quality[name] < least] == [
        "eye_distance"
    ]
    grey = face_quality(cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY), landmarks())
    assert grey[:4] == tuple(quality.values())[:4]


@pytest.mark.parametrize("shape", [(1, 1), (1, 0), (0, 1)])
def test_sharpness_falls_with_blur_in_any_direction(shape):
    blurred = [cv2.blur(PHOTO, tuple(1 + np.multiply(shape, size))) for size in (0, 2, 4, 8)]
    sharpness = measured("sharpness", blurred)
    assert (np.diff(sharpness) < 0).all()
    grainy = blurred[-1] + np.random.default_rng(0).normal(0, 4, PHOTO.shape)
    assert (
        measured("sharpness", [grainy.clip(0, 255).astype(np.uint8)])[0]
        < SUGGESTED_LEAST["sharpness"]
    )


def test_darkness_lowers_brightness_and_hardly_sharpness():
    photos = [PHOTO, PHOTO // 2, PHOTO // 4]
    brightness, sharpness = measured("brightness", photos), measured("sharpness", photos)
    assert np.divide(brightness, brightness[0]) == pytest.approx([1, 0.5, 0.25], abs=0.01)
    assert np.ptp(sharpness) < 0.04
    assert face_quality(PHOTO * 0, landmarks())[1:3] == (0, 0)


def test_dark_skin_in_the_same_light_is_bright_enough():
    eyes = np.zeros(PHOTO.shape, np.uint8)
    cv2.fillPoly(eyes, landmarks()[36:48].reshape(2, 6, 2).round().astype(np.int32), (1, 1, 1))
    assert measured("brightness", [np.where(eyes, PHOTO, PHOTO // 4)])[0] > 0.5


def test_the_share_inside_falls_as_the_photo_is_cut():
    middle = round(landmarks()[:, 0].mean())
    photos = [PHOTO[:, :width] for width in (512, middle + 25, middle, 100)]
    assert measured("inside", photos) == pytest.approx([1, 0.82, 0.5, 0], abs=0.06)


def test_covers_come_from_the_point_scores():
    scores = np.ones((3, 68))
    scores[1, 42:48] = scores[2, 48:] = 0
    quality = face_quality(PHOTO, [landmarks()] * 3, scores)
    assert quality.eyes_covered.tolist() == [False, True, False]
    assert quality.mouth_covered.tolist() == [False, False, True]
    assert face_quality(PHOTO, landmarks()).eyes_covered is None


@pytest.mark.parametrize("scores", ["a", [[1], [1, 1]], np.ones(5), np.full(68, np.nan)])
def test_unusable_point_scores_are_refused(scores):
    with pytest.raises(OptionError, match="point_scores"):
        face_quality(PHOTO, landmarks(), scores)


def test_any_face_in_any_picture_has_finite_measures():
    faces = [landmarks(), landmarks() * 1e5, landmarks() - 1e4, np.ones((68, 2))]
    for image in (PHOTO[:1, :1], PHOTO[::-1, ::2, 0], np.dstack([PHOTO, PHOTO[..., 0]])):
        measures = np.array(face_quality(image, faces)[1:4])
        assert ((measures >= 0) & (measures <= 1)).all()

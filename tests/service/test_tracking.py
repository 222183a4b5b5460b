import tracemalloc
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from facepin.aligner import Aligner
from facepin.derived import eye_openings, head_pose
from facepin.detection import Detector
from facepin.errors import OptionError
from facepin.imaging import read_image
from facepin.imaging.video import Video
from facepin.tracking import Tracker
from facepin.tracking.smoother import Smoother
from random_models import random_model
from sample_face import PHOTO, aligner, landmarks, moved, turned_and_scaled
from support import SAMPLE_BOX, SHARED, needs_shared

HEAD = PHOTO[40:200, 144:304]
HEAD_BOX = np.subtract(SAMPLE_BOX, (144, 40, 144, 40))


def scene(*lefts):
    frame = np.full((160, 480, 3), 120, np.uint8)
    for left in lefts:
        frame[:, left : left + 160] = HEAD
    return frame


def ids(faces):
    return [face.id for face in faces]


def wobble(frames, **options):
    """Each frame's errors, (frames, 68, 2), as the face sways under a camera's noise."""
    tracker, noise, errors = Tracker(aligner(), **options), np.random.default_rng(0), []
    for phase in np.arange(frames) * np.pi / 20:
        matrix = cv2.getRotationMatrix2D((224, 120), 8 * np.sin(phase), 1)
        matrix[:, 2] += 30 * np.sin(2 * phase), 10 * np.sin(phase)
        clean = cv2.warpAffine(PHOTO[..., 1], matrix, (340, 220))
        frame = (clean + noise.normal(0, 4, clean.shape)).clip(0, 255).astype(np.uint8)
        [face] = tracker.update(frame, None if errors else [SAMPLE_BOX])
        assert face.id == 1
        errors.append(face.landmarks - moved(landmarks(), matrix))
    return np.array(errors)


def test_points_are_smoothed_without_lag_or_drift():
    smooth, raw = wobble(400), wobble(80, smooth=False)
    assert np.diff(smooth, axis=0).std() < np.diff(raw, axis=0).std() / 2
    # The face moves up to 9 px a frame, so a fifth of a frame's lag would show.
    assert np.linalg.norm(smooth, axis=2).mean(axis=1).max() < 1.8
    assert (
        np.linalg.norm(smooth[-40:].mean(axis=0) - smooth[40:80].mean(axis=0), axis=1).max() < 0.5
    )


def test_a_blink_passes_in_one_frame():
    shut, blinking = landmarks().copy(), PHOTO.copy()
    shut[[37, 38, 43, 44]] = shut[[41, 40, 47, 46]]
    skin = PHOTO[120, 200].tolist()
    cv2.fillPoly(blinking, landmarks()[36:48].reshape(2, 6, 2).round().astype(np.int32), skin)

    def eyes_after(frame):
        smoother = Smoother(PHOTO, landmarks())
        for picture, measured in [(PHOTO, landmarks())] * 20 + [(frame, shut)]:
            smoother.predict(picture)
            smoother.correct(picture, measured.copy(), smooth=True)
        return np.mean(eye_openings(smoother.points)[:2])

    assert eyes_after(blinking) < 0.04
    assert eyes_after(PHOTO) > 0.1  # the same points with the same pixels are taken for noise


def test_a_face_is_followed_all_the_way_round():
    tracker = Tracker(aligner())
    tracker.update(turned_and_scaled(0)[0], [(154, 151, 246, 249)])
    for degrees in range(6, 151, 6):
        [face] = tracker.update(turned_and_scaled(degrees)[0])
    assert head_pose(face.landmarks).roll == pytest.approx(head_pose(landmarks()).roll + 150, abs=3)


def test_a_vanished_face_is_dropped_and_a_box_brings_its_id_back():
    tracker = Tracker(aligner())
    assert ids(tracker.update(scene(0, 300), [HEAD_BOX, HEAD_BOX + np.tile((300, 0), 2)])) == [1, 2]
    assert ids(tracker.update(scene(300))) == [2]
    assert ids(tracker.update(scene(0, 300))) == [2]
    assert ids(tracker.update(scene(0, 300), [HEAD_BOX, HEAD_BOX + 2])) == [1, 2]


def test_a_smaller_frame_drops_the_faces_outside_it():
    tracker = Tracker(aligner())
    assert tracker.update(PHOTO, [SAMPLE_BOX])
    assert tracker.update(PHOTO[:20, :20]) == []


def test_the_detector_finds_new_faces_in_time_and_lost_ones_at_once():
    tracker = Tracker(aligner(), Detector(), detect_every=5)
    assert tracker.update(scene()) == []
    assert ids(tracker.update(scene(300))) == [1]
    seen = [ids(tracker.update(scene(0, 300 + step))) for step in range(4)]
    assert seen == [[1], [1], [1], [1, 2]]
    assert tracker.update(scene()) == []
    assert ids(tracker.update(scene(0))) == [2]
    for _ in range(31):
        tracker.update(scene())
    assert ids(tracker.update(scene(0))) == [3]


def test_max_faces_holds_when_a_face_joins():
    tracker = Tracker(aligner(), Detector(), detect_every=1, max_faces=1)
    assert [ids(tracker.update(frame)) for frame in (scene(300), scene(0, 300))] == [[1], [1]]


def test_the_detector_vouches_for_a_model_without_a_score():
    unscored = Aligner(
        replace(
            aligner().model,
            confidence_head=None,
            point_head=None,
            retries=None,
            close_up_calibration=None,
        )
    )
    tracker = Tracker(unscored, Detector(), detect_every=2)
    seen = [ids(tracker.update(frame)) for frame in [scene(0)] * 4 + [scene()]]
    assert seen == [[1], [1], [1], [1], []]


def test_misuse_is_named():
    with pytest.raises(OptionError, match="needs boxes"):
        Tracker(aligner()).update(PHOTO)
    for option in ({"detect_every": 0}, {"min_score": 2}, {"threshold": 0}, {"max_faces": 0}):
        with pytest.raises(OptionError, match=next(iter(option))):
            Tracker(aligner(), **option)


def test_a_model_of_other_points_starts_from_the_detectors_boxes():
    tracker = Tracker(Aligner(random_model(points=12, scored=False)), Detector())
    [face] = tracker.update(PHOTO)
    assert face.landmarks.shape == (12, 2)
    assert np.abs(face.landmarks.mean(axis=0) - landmarks().mean(axis=0)).max() < 40


def test_a_cut_starts_new_ids_even_for_a_face_in_the_same_place():
    # Mirrored and in other surroundings, the one face that there is stands in for a stranger's.
    other = np.roll(PHOTO, 200, axis=1)[::-1].copy()
    other[50:190, 160:290] = PHOTO[50:190, 160:290][:, ::-1]
    for detector in (Detector(), None):
        tracker = Tracker(aligner(), detector, max_faces=1)
        seen = [ids(tracker.update(PHOTO, [SAMPLE_BOX]))]
        seen += [ids(tracker.update(frame)) for frame in (PHOTO, other, other, PHOTO)]
        assert seen == [[1], [1], [2], [2], [3]]


def test_a_lost_face_is_forgotten_at_a_cut():
    tracker = Tracker(aligner(), Detector(), max_faces=1)
    elsewhere = np.roll(PHOTO[256:], 256, axis=1).repeat(2, axis=0)
    assert [ids(tracker.update(frame)) for frame in (PHOTO, elsewhere, PHOTO)] == [[1], [], [2]]


def test_neither_a_quick_pan_nor_a_change_of_light_is_a_cut():
    tracker = Tracker(aligner(), Detector(), max_faces=1)
    frames = [np.roll(PHOTO, 16 * step, axis=1) for step in range(4)]
    frames += [frames[-1] // 2, frames[-1]]
    assert [ids(tracker.update(frame)) for frame in frames] == [[1]] * 6


@needs_shared
def test_hair_is_no_second_person():
    """As the head turns in these frames, the hair above the ear looks like a small face."""
    detector = Detector()
    tracker = Tracker(aligner(), detector, detect_every=1)
    frames = islice(Video(SHARED / "data/video/turning.mp4"), 117, 124)
    for _, frame in frames:
        assert (ids(tracker.update(frame)), len(detector.detect(frame))) == ([1], 1)


@pytest.mark.parametrize("spacing", [30, 0])
def test_ten_times_the_faces_take_about_ten_times_the_memory(spacing):
    model = Aligner(random_model(points=12, scored=False))
    frame = np.zeros((1500, 1500), np.uint8)

    def peak_bytes(count):
        corners = spacing * np.column_stack(np.divmod(np.arange(count), 50))
        boxes, tracker = np.hstack([corners, corners + 20]), Tracker(model)
        tracemalloc.start()
        seen = [ids(tracker.update(frame, boxes)) for _ in range(2)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert seen == [list(range(1, count + 1 if spacing else 2))] * 2
        return peak

    peak_bytes(1)  # This loads the kernels.
    assert peak_bytes(1500) < 13 * peak_bytes(150)


@needs_shared
def test_a_hand_is_no_cut_but_another_sitter_in_the_same_studio_is():
    tracker = Tracker(aligner(), Detector())
    video = Video(SHARED / "data/video/hand-over-mouth.mkv")
    assert {key for _, frame in video for key in ids(tracker.update(frame))} == {1}
    tracker = Tracker(aligner(), Detector(), max_faces=1)
    sitters = sorted((SHARED / "data/london").glob("*.jpg"))[:2]
    frames = [read_image(path).pixels for path in sitters for _ in range(2)]
    assert [ids(tracker.update(frame)) for frame in frames] == [[1], [1], [2], [2]]

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from facepin.derived import eye_openings, face_regions, head_pose, landmarks_3d
from facepin.errors import OptionError
from facepin.schemes import IBUG68
from sample_face import landmarks, moved


def nodded_and_turned(up, right):
    """The sample's face laid on a ball with a nose, which is not the shape that head_pose uses."""
    flat = moved(landmarks(), cv2.getRotationMatrix2D((0, 0), -head_pose(landmarks()).roll, 1))
    x, y = ((flat - flat[29]) / np.ptp(flat[:, 0]) * 2).T
    towards_camera = np.sqrt(np.maximum(1.1 - x**2 - (y / 2) ** 2, 0))
    towards_camera[28:36] += (0.1, 0.2, 0.3, 0.05, 0.1, 0.1, 0.1, 0.05)
    towards_camera *= 1.3  # a head is deeper than it is wide
    up, right = np.radians([up, right])
    y, towards_camera = (
        y * np.cos(up) - towards_camera * np.sin(up),
        y * np.sin(up) + towards_camera * np.cos(up),
    )
    return np.column_stack([x * np.cos(right) + towards_camera * np.sin(right), y])


RIGID = [27, 30, 36, 39, 42, 45]


def viewed(yaw, pitch):
    """The sample's head in 3-D, at that pose."""

    def rotation(yaw, pitch, roll=0):
        return Rotation.from_euler("ZYX", (-roll, -yaw, -pitch), degrees=True)

    turn = rotation(yaw, pitch) * rotation(*head_pose(landmarks())).inv()
    return turn.apply(landmarks_3d(landmarks()))


def test_the_sample_looks_roughly_into_the_camera():
    assert max(map(abs, head_pose(landmarks()))) < 12


@pytest.mark.parametrize(("up", "right"), [(0, 30), (0, -45), (20, 0), (-20, 0), (15, -20)])
def test_yaw_is_to_the_right_and_pitch_is_up(up, right):
    change = np.subtract(
        head_pose(nodded_and_turned(up, right)), head_pose(nodded_and_turned(0, 0))
    )
    assert change == pytest.approx((right, up, 0), rel=0.25, abs=8)


@pytest.mark.parametrize(("yaw", "pitch"), [(0, 0), (40, 10), (-70, 0), (85, -5), (20, -25)])
def test_a_turned_head_keeps_its_shape_and_its_ratios(yaw, pitch):
    front, head = viewed(0, 0), viewed(yaw, pitch)
    found = landmarks_3d(head[:, :2] * 3 + 50)
    assert head_pose(head[:, :2]).yaw == pytest.approx(yaw, abs=8)
    assert np.linalg.norm(found - head, axis=1)[17:].mean() < 5
    assert pdist(found[RIGID]) == pytest.approx(pdist(front[RIGID]), rel=0.06)
    assert 80 < np.linalg.norm(found[45] - found[36]) < 100
    assert found[30, 2] < found[[0, 16], 2].mean()

    ratios, expected = np.array(eye_openings(head[:, :2])), np.array(eye_openings(front[:, :2]))
    if abs(yaw) >= 70:
        expected[int(yaw > 0)] = np.nan
    assert ratios == pytest.approx(expected, abs=0.05, nan_ok=True)


@pytest.mark.parametrize("degrees", [20, -75, 160])
def test_turning_the_photo_anticlockwise_changes_roll_alone(degrees):
    face = nodded_and_turned(10, 25)
    turned = moved(face, cv2.getRotationMatrix2D((3, 9), degrees, 40))
    assert np.subtract(head_pose(turned), head_pose(face)) == pytest.approx(
        (0, 0, degrees), abs=1e-3
    )


def test_mirroring_negates_yaw_and_roll():
    face = moved(nodded_and_turned(10, 25), cv2.getRotationMatrix2D((0, 0), 15, 1))
    mirrored = face * (-1, 1)
    mirrored[np.array(IBUG68.mirror_pairs)] = mirrored[np.fliplr(IBUG68.mirror_pairs)]
    assert head_pose(mirrored) == pytest.approx(np.multiply(head_pose(face), (-1, 1, -1)), abs=1e-3)
    assert np.take(eye_openings(mirrored), [1, 0, 2]) == pytest.approx(eye_openings(face), abs=1e-5)


def test_a_wink_and_an_open_mouth_show_in_their_ratios_and_not_in_the_pose():
    face = landmarks().copy()
    face[[37, 38]] = face[[41, 40]]
    face[[67, 66, 65]] += (0, 6)
    face[55:60] += (0, 6)
    before, after = eye_openings(landmarks()), eye_openings(face)
    wider = 6 / np.linalg.norm(face[60] - face[64])
    assert 0.2 < before.left < 0.45
    assert after == pytest.approx((0, before.right, before.mouth + wider), abs=0.03)
    assert head_pose(face) == pytest.approx(head_pose(landmarks()), abs=4)


def test_lips_that_cross_are_closed():
    face = landmarks().copy()
    face[[67, 65]] = face[[61, 63]] - (0, 3)
    assert eye_openings(face).mouth == 0


def test_what_its_point_scores_call_hidden_has_no_ratio():
    scores = np.ones((4, 68))
    scores[1, 36:42] = scores[2, 48:] = scores[3, [*range(36), 36, 45]] = 0.1
    faces = [landmarks()] * 4
    assert np.isnan(eye_openings(faces, scores)).T.tolist() == [
        [0, 0, 0],
        [1, 0, 0],
        [0, 0, 1],
        [0, 0, 0],
    ]
    assert eye_openings([], []).left.shape == (0,)
    with pytest.raises(OptionError, match=r"point_scores.*\(4, 68\)"):
        eye_openings(faces, scores[0])


def test_points_on_one_spot_give_finite_results():
    assert np.isfinite(head_pose(np.ones((68, 2)))).all()
    assert np.isfinite(landmarks_3d(np.zeros((2, 68, 2)))).all()


def test_regions_are_those_of_face_recognition():
    regions = face_regions(np.arange(68).repeat(2).reshape(68, 2))
    assert {name: len(points) for name, points in regions.items()} == {
        "chin": 17,
        "left_eyebrow": 5,
        "right_eyebrow": 5,
        "nose_bridge": 4,
        "nose_tip": 5,
        "left_eye": 6,
        "right_eye": 6,
        "top_lip": 12,
        "bottom_lip": 12,
    }
    assert regions["bottom_lip"][:, 0].tolist() == [54, 55, 56, 57, 58, 59, 48, 60, 67, 66, 65, 64]
    sample = face_regions(landmarks())
    assert sample["left_eye"][:, 0].max() < sample["right_eye"][:, 0].min()

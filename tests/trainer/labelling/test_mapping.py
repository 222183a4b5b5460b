import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from facepin_trainer.bundled.mapping import Example, examples_of, fit_mapping
from facepin_trainer.labelling.mapping import Mapping, face_size, read_mapping, write_mapping
from facepin_trainer.labelling.outline import ROWS, as_drawn, jaw_line, to_the_ear
from support import SHARED, needs_shared

LOWER_LIP = [146, 91, 181, 84, 17, 314, 405, 321, 375, 88, 178, 87, 14, 317, 402, 318]


def turned(vertices, axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).apply(vertices - vertices.mean(axis=0))


def test_points_are_in_the_schemes_order(meshes, mapping):
    x, y, _ = mapping.points(meshes[0]).T
    for left_to_right in (range(3, 14), range(17, 27), range(31, 36), range(48, 55), range(60, 65)):
        assert (np.diff(x[left_to_right]) > 0).all()
    assert (np.diff(y[[19, 27, 28, 29, 30, 33, 51, 62, 66, 57, 8]]) > 0).all()
    assert (y[[37, 38, 43, 44]] < y[[41, 40, 47, 46]]).all()


def test_points_follow_a_turn_zoom_and_shift_of_the_image(meshes, mapping):
    matrix = 3 * Rotation.from_euler("z", 130, degrees=True).as_matrix()
    moved = mapping.points(meshes[0] @ matrix + (40, -7, 0))
    assert moved == pytest.approx(mapping.points(meshes[0]) @ matrix + (40, -7, 0), abs=1e-6)


def test_a_turned_brow_is_drawn_in_even_steps_between_the_same_ends(meshes, mapping):
    points = mapping.points(turned(meshes[0], "y", 45))
    drawn = as_drawn(points)
    before, after = (np.linalg.norm(np.diff(p[22:27, :2], axis=0), axis=1) for p in (points, drawn))
    assert np.ptp(after) < 0.05 * after.mean() < np.ptp(before) / 4
    features = [*range(18), 21, 27, 30, 33, *range(36, 49), 51, 54, 57, *range(60, 68)]
    assert drawn[features] == pytest.approx(points[features])
    assert as_drawn(np.array([points, points]))[1] == pytest.approx(drawn)


def test_a_mirrored_view_gives_the_same_points(meshes, mapping):
    gaps = mapping.points(meshes[0]) - mapping.points_of_mirrored(meshes[1])
    assert np.linalg.norm(gaps[:, :2], axis=1).max() < 0.04 * face_size(meshes[0])


@pytest.mark.parametrize("yaw", [-40, 0, 40])
def test_the_jaw_is_the_visible_outline_in_even_steps(meshes, yaw):
    vertices = turned(meshes[0], "y", yaw)
    size, jaw = face_size(vertices), jaw_line(vertices, face_size(vertices))[:, :2]
    hull = cv2.convexHull(vertices[ROWS.ravel(), :2].astype(np.float32))

    def off_outline(points):
        return max(abs(cv2.pointPolygonTest(hull, point.tolist(), True)) for point in points) / size

    assert off_outline(jaw) < 0.05
    if yaw:
        assert off_outline(vertices[ROWS[:, 0], :2]) > 0.1, "the mesh's rim should be hidden"
    for steps in np.linalg.norm(np.diff(jaw, axis=0), axis=1).reshape(2, 8):
        assert steps.max() < 1.2 * steps.min()


def test_only_the_near_jaw_of_a_turned_face_moves_out_to_the_ear(meshes):
    jaw = jaw_line(meshes[0], face_size(meshes[0]))
    assert to_the_ear(jaw, 0.2, 100) == pytest.approx(jaw)
    moves = to_the_ear(jaw, 1, 100) - jaw
    assert not moves[8:].any()
    assert moves[0] == pytest.approx((-23, 0, 0), abs=2)
    assert moves[5, 0] < 0 < moves[5, 1]


def test_opening_the_mouth_moves_the_lower_lip_alone(meshes, mapping):
    opened = meshes[0].copy()
    opened[LOWER_LIP, 1] += 10
    drop = (mapping.points(opened) - mapping.points(meshes[0]))[:, 1]
    expected = 10 * np.isin(np.arange(68), [55, 56, 57, 58, 59, 65, 66, 67])
    assert drop == pytest.approx(expected, abs=1e-6)


def test_a_fit_to_frontal_faces_holds_on_a_turned_one(meshes, mapping, tmp_path):
    offsets = mapping.offsets.copy()
    offsets[:17] += (0.03, -0.05)
    wanted = Mapping(mapping.weights, offsets)
    frontal = [turned(meshes[0], "z", roll) for roll in (-10, 0, 10)]
    write_mapping(
        fit_mapping([Example(v, wanted.points(v)[:, :2]) for v in frontal]), tmp_path / "m.json"
    )
    unseen = turned(meshes[0], "yx", (35, 15))
    gaps = read_mapping(tmp_path / "m.json").points(unseen) - wanted.points(unseen)
    assert np.linalg.norm(gaps, axis=1).max() < 0.015 * face_size(unseen)


@needs_shared
def test_points_made_from_webmorphs_are_symmetric_on_an_average_face():
    points = np.loadtxt(SHARED / "data/london/composite_f_multi.pts", skiprows=3, comments="}")
    views = np.zeros((1, 2, 478, 3))
    views[..., 4, :2] = points[[54, 60]].mean(axis=0)
    views[0, 0, [78, 308], :2] = views[0, 1, [308, 78], :2] = points[[87, 93]]
    plain, mirrored = (each.points - each.points.mean(0) for each in examples_of(views, points))
    assert np.linalg.norm(plain - mirrored, axis=1).max() < 0.06 * (plain[45, 0] - plain[36, 0])

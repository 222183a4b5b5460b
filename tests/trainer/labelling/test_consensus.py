import numpy as np
import pytest

from facepin_trainer.cli.label import MAX_DISAGREEMENT
from facepin_trainer.labelling.mapping import face_size
from facepin_trainer.labelling.views import label_from_views


def agree(views, mapping, width, height):
    return label_from_views(np.zeros((height, width, 3), np.uint8), views, mapping)


@pytest.fixture
def views(meshes):
    return np.array([meshes] * 4)


def test_views_that_scatter_are_averaged_and_distrusted(views, mapping):
    steady = agree(views, mapping, 512, 512)
    views[:2, ..., 0] += 0.05 * face_size(views[0, 0])
    views[2:, ..., 0] -= 0.05 * face_size(views[0, 0])
    shaky = agree(views, mapping, 512, 512)
    assert shaky.points == pytest.approx(steady.points)
    assert steady.disagreement < MAX_DISAGREEMENT < shaky.disagreement


def test_points_outside_the_frame_are_missing(views, mapping):
    whole = agree(views, mapping, 512, 512).points
    cut = agree(views, mapping, 512, 160).points
    below = whole[:, 1] > 159.5
    assert below[8] and not below[30]
    assert np.isnan(cut[below]).all()
    assert cut[~below] == pytest.approx(whole[~below])


def test_a_face_outside_the_frame_is_never_trusted(views, mapping):
    assert agree(views, mapping, 50, 50) is None


def test_one_lost_view_is_forgiven_but_not_two(views, mapping):
    views[0, 1] = np.nan
    assert agree(views, mapping, 512, 512).disagreement < MAX_DISAGREEMENT
    views[1, 0] = np.nan
    assert agree(views, mapping, 512, 512) is None

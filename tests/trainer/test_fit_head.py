import numpy as np
import pytest
import safetensors.numpy

from facepin.derived import kernels, landmarks_3d
from facepin.derived.pose import fit_heads, with_mirrored
from facepin.schemes import MIRRORED_ORDER
from facepin_trainer.bundled.head.views import adapted, random_views, read_head
from facepin_trainer.cli import main
from sample_face import landmarks
from support import SHARED, needs_shared


@pytest.fixture
def head_file(tmp_path):
    """A symmetric head, in ICT-FaceKit's units and axes."""
    shape, random = landmarks_3d(landmarks()), np.random.default_rng(0)
    neutral = (shape + shape[MIRRORED_ORDER] * (-1, 1, 1)) / (20, -20, -20)
    offsets = random.normal(0, 0.05, (2, 2, 68, 3))
    np.savez(
        tmp_path / "head.npz",
        neutral=neutral,
        identity=offsets[0],
        expression=offsets[1],
        expression_names=["eyeBlink_L", "eyeBlink_R"],
    )
    return tmp_path / "head.npz"


def median_error(head, layers=None):
    """In degrees, of the head's own x axis, on fresh views."""
    features, wanted = random_views(head, 500, np.random.default_rng(1))
    yaw = fit_heads(features.reshape(-1, 68, 2), layers=layers)["pose"][:, 0]
    return np.median(abs(yaw - np.degrees(np.arcsin(wanted[:, kernels.ACROSS + 2]))))


@pytest.mark.slow
def test_a_short_run_learns_the_yaw(head_file, tmp_path):
    pytest.importorskip("torch")
    out = tmp_path / "head.safetensors"
    assert main(["fit-head", str(head_file), "--steps", "200", "--out", str(out)]) == 0
    assert median_error(read_head(head_file), with_mirrored(safetensors.numpy.load_file(out))) < 5
    assert b"USC Institute" in out.read_bytes()


def test_portraits_move_the_points_but_not_their_depth(head_file):
    head = read_head(head_file)
    portrait = head.neutral[:, :2].copy()
    portrait[[0, 16], 1] += 10
    moved = adapted(head, np.array([portrait * 3 + 7])).neutral
    assert moved == pytest.approx(np.column_stack([portrait, head.neutral[:, 2]]), abs=0.01)


@needs_shared
def test_the_bundled_regressor_knows_the_real_head():
    assert median_error(read_head(SHARED / "data/head/landmarks68.npz")) < 4

"""Aligner, Detector and Tracker in other processes."""

import os
import pickle
import platform
import subprocess
import sys

import numpy as np
import pytest

from facepin import Detector, Tracker
from sample_face import PHOTO, YUNET, aligner
from support import SAMPLE_BOX, needs_shared

MOVED = np.roll(PHOTO, 3, axis=1)
WORKER = """
import pickle, sys
(aligner, detector, tracker), photo, box = pickle.load(sys.stdin.buffer)
answers = aligner.align(photo, box), detector.detect(photo), tracker.update(photo)
pickle.dump(answers, sys.stdout.buffer)
"""


@pytest.fixture
def objects():
    tracker = Tracker(aligner(), Detector(), detect_every=1)
    tracker.update(PHOTO)
    return aligner(), Detector(), tracker


def answers(aligner, detector, tracker):
    return aligner.align(MOVED, SAMPLE_BOX), detector.detect(MOVED), tracker.update(MOVED)


def assert_alike(first, second, tolerance):
    def numbers(faces, found, tracked):
        return np.hstack([*faces[0].landmarks, *found.boxes, *tracked[0].landmarks, tracked[0].id])

    np.testing.assert_allclose(numbers(*first), numbers(*second), atol=tolerance)


def test_they_work_from_read_only_buffers_as_joblib_and_ray_hand_them_over(objects):
    buffers = []
    pickled = pickle.dumps(objects, 5, buffer_callback=buffers.append)
    copies = pickle.loads(pickled, buffers=[bytes(buffer.raw()) for buffer in buffers])
    assert_alike(answers(*copies), answers(*objects), 0)
    assert (copies[0].name, copies[0].version) == (aligner().name, aligner().version)
    assert b"facepin.engine" not in pickled, "the engine's state is for one kind of CPU"


@needs_shared
def test_yunet_pickles():
    detector = Detector(YUNET)
    copy = pickle.loads(pickle.dumps(detector))
    assert copy.detect(PHOTO).boxes.tolist() == detector.detect(PHOTO).boxes.tolist()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instructions")
def test_they_give_the_same_answers_on_another_kind_of_cpu(objects, tmp_path):
    cpu = {
        "NUMBA_CPU_NAME": "x86-64-v2",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    job = pickle.dumps((objects, MOVED, SAMPLE_BOX))
    there = subprocess.check_output([sys.executable, "-c", WORKER], input=job, env=os.environ | cpu)
    assert_alike(pickle.loads(there), answers(*objects), 0.05)

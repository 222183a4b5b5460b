import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from facepin import find_faces
from facepin.errors import BoxError, ImageError
from facepin.model.file import write_model
from random_models import random_model
from sample_images import saved
from support import SAMPLE_BOX, SAMPLE_PHOTO

GREY = Image.open(SAMPLE_PHOTO).convert("L")


def test_every_kind_of_image_gives_the_same_face(tmp_path):
    path = tmp_path / "sideways.png"
    path.write_bytes(data := saved(GREY, "PNG", 6))
    [expected] = find_faces(np.asarray(GREY))
    assert expected.box == pytest.approx(SAMPLE_BOX, abs=25) and expected.score > 0.5
    deep = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
    modes = [GREY.convert(mode) for mode in ("RGB", "RGBA", "P", "CMYK")]
    with Image.open(path) as opened:
        for image in (path, str(path), data, bytearray(data), opened, GREY, deep, *modes):
            [face] = find_faces(image)
            assert np.array_equal(face.landmarks, expected.landmarks)


@pytest.mark.parametrize(
    ("boxes", "options"),
    [
        ([SAMPLE_BOX], {}),
        (np.array([SAMPLE_BOX]), {}),
        (tuple(np.int64([178, 74, 92, 98])), {"box_format": "xywh"}),
        ([np.array([74, 270, 172, 178])], {"box_format": "trbl"}),
        ({"x": 178, "y": 74, "width": 92, "height": 98}, {}),
        (np.divide(SAMPLE_BOX, 512), {"box_units": "relative"}),
    ],
)
def test_boxes_are_written_as_over_http(boxes, options):
    [face] = find_faces(SAMPLE_PHOTO, boxes, point_scores=True, **options)
    assert face.box.tolist() == list(SAMPLE_BOX) and face.point_scores.shape == (68,)


def test_a_model_that_was_trained_again_is_loaded_again(tmp_path):
    for points in (5, 7):
        write_model(random_model(points=points), tmp_path / "mine.facepin")
        [face] = find_faces(SAMPLE_PHOTO, SAMPLE_BOX, model=tmp_path / "mine.facepin")
        assert len(face.landmarks) == points


def test_no_face_is_no_error_but_bad_input_is():
    assert find_faces(np.zeros((99, 99), np.uint8)) == find_faces(SAMPLE_PHOTO, []) == []
    with pytest.raises(ImageError, match="uint8"):
        find_faces(np.zeros((99, 99)))
    with pytest.raises(BoxError, match="four numbers"):
        find_faces(SAMPLE_PHOTO, [1, 2, 3])


def test_a_photo_does_not_start_opencvs_thread_pool():
    script = f"""
import cv2, psutil, facepin
cv2.setNumThreads(4)
photo = facepin.read_image({str(SAMPLE_PHOTO)!r}, colour=True).pixels
facepin.find_faces(photo[:64, :64])
threads = psutil.Process().num_threads()
assert len(facepin.find_faces(photo.repeat(4, axis=0).repeat(4, axis=1))) == 1
assert (psutil.Process().num_threads(), cv2.getNumThreads()) == (threads, 4)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

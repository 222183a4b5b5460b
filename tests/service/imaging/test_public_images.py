"""Files written by other programs, against what their publishers say that they show."""

import numpy as np
import pytest

from facepin.imaging import decode_image, find_images, read_header, read_image
from sample_images import difference
from support import SHARED, needs_shared

pytestmark = needs_shared
IMAGES = SHARED / "files/images"


def test_all_decode_and_windows_change_nothing():
    paths = find_images([IMAGES])
    assert len(paths) > 70
    for path in paths:
        data = path.read_bytes()
        header, whole = read_header(data), read_image(path).pixels
        assert whole.shape == (header.height, header.width), path
        middle = header.height // 2
        part = decode_image(data, windows=np.array([[0, middle, header.width, middle + 3]])).pixels
        assert np.array_equal(part[middle : middle + 4], whole[middle : middle + 4]), path


@pytest.mark.parametrize(
    ("pattern", "reference", "tolerance"),
    [
        ("*/hopper*", "jpeg/hopper.jpg", 5),
        ("exif/g4_orientation_6.tif", "exif/g4_orientation_1.tif", 1),
        ("avif/rot1mir0.avif", "avif/rot0mir0.avif", 10),
        ("other/hopper_16bit.pgm", "other/hopper_8bit.pgm", 0),
        ("tiff/video-001-gray-16bit.tiff", "tiff/video-001-gray.tiff", 0),
        ("tiff/16bit.MM.cropped.tif", "tiff/16bit.cropped.tif", 0),
        ("png/basi0g16.png", "png/basn0g16.png", 0),
        ("jpeg/pil_sample_cmyk.jpg", "jpeg/pil_sample_rgb.jpg", 5),
        ("png/pil123p.png", "png/pil123rgba.png", 2),
    ],
)
def test_twins_match(pattern, reference, tolerance):
    expected = read_image(IMAGES / reference).pixels
    differences = [difference(read_image(path).pixels, expected) for path in IMAGES.glob(pattern)]
    assert max(differences) <= tolerance


def test_png_orientation_is_found_in_text_chunks_and_xmp():
    assert [read_image(path).orientation for path in IMAGES.glob("exif/*.png")] == [3, 3]

import struct
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from facepin.aligner import Aligner
from facepin.errors import ImageError, LimitError, UnsupportedImageError
from facepin.imaging import ImageLimits, decode_image, find_images, read_header, read_image
from facepin.imaging.header import IS_OPENCV_4_10
from random_models import random_model
from sample_images import difference, png_chunk, portrait, saved

FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM"]
refused_by_opencv_4_10 = pytest.mark.xfail(
    IS_OPENCV_4_10, raises=UnsupportedImageError, strict=True, reason="needs OpenCV 4.11"
)
SECOND_FRAME = {"save_all": True, "append_images": [Image.new("RGB", portrait().size, "red")]}


@pytest.mark.parametrize(
    ("format_name", "mode", "options", "tolerance"),
    [
        ("JPEG", "RGB", {}, 3),
        ("JPEG", "RGB", {"progressive": True}, 3),
        ("JPEG", "RGB", {"keep_rgb": True}, 3),
        ("JPEG", "L", {}, 2),
        ("JPEG", "CMYK", {}, 3),
        ("MPO", "RGB", SECOND_FRAME, 3),
        ("PNG", "RGB", {}, 0),
        ("PNG", "RGB", SECOND_FRAME, 0),
        ("PNG", "RGBA", {}, 0),
        ("PNG", "LA", {}, 0),
        ("PNG", "P", {}, 0),
        ("PNG", "1", {}, 0),
        ("WEBP", "RGBA", {}, 0),
        ("WEBP", "RGB", {"lossless": False, "quality": 95}, 3),
        pytest.param("WEBP", "RGB", SECOND_FRAME, 0, marks=refused_by_opencv_4_10),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("TIFF", "RGB", {"big_tiff": True}, 0),
        ("TIFF", "CMYK", {}, 0),
        ("TIFF", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (9, 9))]}, 0),
        ("BMP", "RGB", {}, 0),
        ("BMP", "P", {}, 0),
        ("GIF", "P", SECOND_FRAME, 0),
        ("AVIF", "RGBA", {}, 3),
        ("HEIF", "RGB", {}, 3),
        ("PPM", "RGB", {}, 0),
        ("PPM", "L", {}, 0),
    ],
)
def test_an_ordinary_image_gives_the_picture(format_name, mode, options, tolerance):
    picture = portrait().convert(mode)
    data = saved(picture, format_name, **options)
    assert difference(decode_image(data, colour=True).pixels, picture.convert("RGB")) <= tolerance
    assert difference(decode_image(data).pixels, picture.convert("L")) <= tolerance + 0.01


def test_a_lossless_file_gives_exactly_the_landmarks_of_its_rgb_array():
    aligner, boxes = Aligner(random_model()), [(40, 44, 102, 110)]
    from_file = aligner.fit(decode_image(saved(portrait(), "PNG")).pixels, boxes)
    assert np.array_equal(from_file.landmarks, aligner.fit(np.array(portrait()), boxes).landmarks)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_comes_out_upright(format_name, orientation):
    data = saved(portrait(), format_name, orientation)
    header, image = read_header(data), decode_image(data, colour=True)
    assert (header.width, header.height, header.orientation) == (150, 203, orientation)
    assert difference(image.pixels, portrait()) < 3
    assert image.pixels.flags.c_contiguous
    assert image.pixels.flags.writeable


def test_png_orientation_may_follow_the_pixels():
    data = saved(portrait(), "PNG", 6)
    start = data.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(data[start : start + 4])
    moved = data[:start] + data[end:-12] + data[start:end] + data[-12:]
    assert difference(decode_image(moved, colour=True).pixels, portrait()) == 0


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif",
    [
        b"Exif\0\0rubbish",
        b"Exif\0\0II*\0\xff\xff\xff\x7f",
        b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 3, 1, 9, 0),
    ],
)
def test_broken_exif_means_upright(format_name, exif):
    image = decode_image(saved(portrait(), format_name, exif=exif), colour=True)
    assert image.orientation == 1
    assert difference(image.pixels, portrait()) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
def test_a_16_bit_file_is_scaled_by_the_bits_that_it_uses(suffix, mode, bits):
    picture = np.array(portrait().convert(mode))
    deep = np.rint(picture * ((2**bits - 1) / 255)).astype(np.uint16)
    data = cv2.imencode(suffix, deep[..., ::-1] if mode == "RGB" else deep)[1].tobytes()
    assert difference(decode_image(data, colour=mode == "RGB").pixels, picture) == 0


@pytest.mark.parametrize(("darker", "widened"), [(4, False), (10, False), (40, True)])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
def test_a_dark_16_bit_photo_stays_dark(suffix, darker, widened):
    picture = np.array(portrait().convert("L")).astype(np.uint16)
    deep = picture // darker * 257 if widened else picture * 257 // darker
    data = cv2.imencode(suffix, deep)[1].tobytes()
    assert difference(decode_image(data).pixels, picture // darker) < 0.1


def with_thumbnail(thumbnail_tags=(), full_tags=()):
    """A TIFF whose first image is marked as a reduced copy of its second."""
    full = portrait().copy()
    full.encoderinfo = {"tiffinfo": dict(full_tags)}
    tags = {254: 1, **dict(thumbnail_tags)}
    return saved(portrait(30, 40), "TIFF", tiffinfo=tags, save_all=True, append_images=[full])


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_tiff_gives_its_full_image_and_not_its_thumbnail():
    data = with_thumbnail()
    assert difference(decode_image(data, colour=True).pixels, portrait()) == 0
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[:3760])


def test_camera_raw_is_refused_by_name():
    rgb, mosaic = (struct.pack("<HHII", 262, 3, 1, kind) for kind in (2, 32803))
    before, _, after = with_thumbnail().rpartition(rgb)
    for data in (
        with_thumbnail({50706: b"\1\4\0\0"}),
        before + mosaic + after,
        saved(portrait(30, 40), "TIFF", tiffinfo={254: 1, 271: "A camera maker"}),
    ):
        with pytest.raises(UnsupportedImageError, match="camera RAW"):
            decode_image(data)


@pytest.mark.parametrize("format_name", ["TIFF", "BMP", "GIF"])
def test_a_cut_file_is_refused_whatever_another_library_told_pillow(format_name, monkeypatch):
    data = saved(portrait(), format_name)
    whole = decode_image(data).pixels
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    assert np.array_equal(decode_image(data).pixels, whole)
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[: len(data) // 2])


def test_a_damaged_gif_is_refused_whatever_another_library_told_pillow(monkeypatch):
    data = bytearray(saved(portrait(), "GIF"))
    data[len(data) // 16 : len(data) // 16 + 40] = b"\xff" * 40
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError, match="damaged"):
        decode_image(bytes(data))


@pytest.mark.parametrize("format_name", ["PNG", "PPM", "TIFF"])
def test_a_very_wide_image_is_told_the_limit(format_name):
    assert decode_image(saved(Image.new("L", (1_000_000, 1)), format_name)).width == 1_000_000
    with pytest.raises(LimitError, match="limit for a side is 1,000,000"):
        decode_image(saved(Image.new("L", (1_100_000, 1)), format_name))


def test_12_bit_colour_is_turned_once():
    stored = np.array(portrait().transpose(Image.Transpose.ROTATE_90)).astype(np.uint16) << 4
    exif = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 3, 1, 6, 0)
    png = cv2.imencode(".png", stored[..., ::-1])[1].tobytes()
    png = png[:33] + png_chunk(b"eXIf", exif) + png[33:]
    # OpenCV writes no orientation, so its planar-configuration tag is replaced by one.
    tiff = cv2.imencode(".tif", stored[..., ::-1])[1].tobytes()
    tiff = tiff.replace(struct.pack("<HHII", 0x011C, 3, 1, 1), exif[10:22])
    for data in (png, tiff):
        assert difference(decode_image(data, colour=True).pixels, portrait()) == 0


@pytest.mark.parametrize("white", [1, 255, 4095])
def test_a_floating_point_tiff_is_scaled_by_its_range(white):
    grey = np.array(portrait().convert("L"))
    data = saved(Image.fromarray((grey / 255 * white).astype(np.float32)), "TIFF")
    assert difference(decode_image(data).pixels, grey) == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format_name", FORMATS)
def test_a_truncated_image_is_an_error(format_name):
    data = saved(portrait(), format_name)
    for kept in (24, len(data) // 10, len(data) // 2, len(data) * 98 // 100):
        with pytest.raises(ImageError, match="truncated"):
            decode_image(data[:kept])


def test_a_png_with_fewer_rows_than_it_declares_is_an_error():
    data = saved(portrait(), "PNG")
    taller = png_chunk(b"IHDR", data[16:20] + struct.pack(">I", 400) + data[24:29])
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[:8] + taller + data[33:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format_name", FORMATS)
def test_a_mutated_image_decodes_or_is_refused_clearly(format_name):
    original, random = saved(portrait(40, 54), format_name, 6), np.random.default_rng(0)
    refused = 0
    for trial in range(100):
        data = bytearray(original)
        for place in random.integers(min(len(data), 700 if trial % 2 else len(data)), size=3):
            data[place : place + random.choice([1, 1, 1, 0, 9])] = random.bytes(1)
        try:
            image = decode_image(
                bytes(data),
                colour=trial % 3 == 0,
                limits=ImageLimits(max_pixels=10**6),
                windows=np.array([[5.0, 5, 20, 20]]) if trial % 5 < 2 else None,
            )
        except (ImageError, LimitError):
            refused += 1
        else:
            assert image.pixels.shape[:2] == (image.height, image.width)
    assert refused


@pytest.mark.parametrize("format_name", FORMATS)
def test_the_pixel_limit_is_checked_from_the_header(format_name):
    data = saved(portrait(), format_name)
    assert read_header(data, ImageLimits(max_pixels=150 * 203)).width == 150
    with pytest.raises(LimitError, match=r"150 x 203.*max_pixels.*30,449"):
        read_header(data, ImageLimits(max_pixels=150 * 203 - 1))


def test_a_small_file_that_declares_billions_of_pixels_is_refused():
    data = saved(portrait(), "PNG")
    huge = png_chunk(b"IHDR", struct.pack(">II", 60000, 60000) + data[24:29])
    with pytest.raises(LimitError, match="60000 x 60000"):
        decode_image(data[:8] + huge + data[33:])


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (saved(portrait(), "JPEG2000"), "JPEG 2000"),
        (saved(portrait(), "PDF"), "PDF"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0", "video"),
        (b"<!doctype html>", "HTML"),
        (b"/9j/4AAQSkZJRg", "base64"),
        (b"hello", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_data_is_refused_by_name(data, named):
    with pytest.raises(UnsupportedImageError, match=named):
        decode_image(data)


def test_heic_without_its_extra_names_both(monkeypatch):
    data = saved(portrait(), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnsupportedImageError, match="HEIC needs the 'heic' extra"):
        decode_image(data)


def test_a_file_is_read_by_its_bytes_and_named_in_errors(tmp_path):
    (tmp_path / "really-png.jpg").write_bytes(saved(portrait(), "PNG"))
    (tmp_path / "empty.jpg").touch()
    assert read_image(tmp_path / "really-png.jpg").width == 150
    with pytest.raises(ImageError, match=r"empty\.jpg: the image is empty"):
        read_image(tmp_path / "empty.jpg")


def test_folders_are_searched_in_order_without_hidden_files(tmp_path):
    for name in ("b.JPG", "a/c.heic", "._b.JPG", ".cache/d.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path, tmp_path / "notes.txt"])
    assert found == [tmp_path / name for name in ("a/c.heic", "b.JPG", "notes.txt")]

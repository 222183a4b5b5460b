"""Images whose samples alone do not say what a viewer shows."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from facepin.imaging import decode_image, read_header
from facepin.imaging.colour import profile_of_primaries
from sample_images import difference, png_chunk, portrait, saved

RGB, GREY = np.array(portrait()), np.array(portrait().convert("L"))
HIDDEN = np.broadcast_to(np.arange(150) < 64, GREY.shape)
ALPHA = np.where(HIDDEN, 0, 255).astype(np.uint8)
ON_WHITE = np.where(HIDDEN[..., None], 255, RGB)


def tiff(samples, *, planar=True, order="<", deflate=False, tile=None, tags=()):
    """A 16-bit TIFF, in strips of 50 rows or in square tiles."""
    height, width, count = samples.shape
    planes = np.split(samples, count, axis=2) if planar else [samples]
    if tile:
        planes = [np.pad(plane, ((0, tile), (0, tile), (0, 0))) for plane in planes]
    blocks = [
        plane[y : y + (tile or 50), x : x + (tile or width)].astype(order + "u2").tobytes()
        for plane in planes
        for y in range(0, height, tile or 50)
        for x in range(0, width, tile or width)
    ]
    blocks = [zlib.compress(block) for block in blocks] if deflate else blocks
    sizes = [len(block) for block in blocks]
    starts = 8 + np.cumsum([0, *sizes[:-1]])
    entries = {256: [width], 257: [height], 258: [16] * count, 259: [8 if deflate else 1]}
    entries |= {262: [2 if count > 1 else 1], 277: [count], 284: [2 if planar else 1]}
    if tile:
        entries |= {322: [tile], 323: [tile], 324: starts, 325: sizes}
    else:
        entries |= {273: starts, 278: [50], 279: sizes}
    body, directory = b"".join(blocks), b""
    for tag, values in sorted((entries | dict(tags)).items()):
        packed = np.array(values, order + "u4").tobytes()
        if len(values) > 1:
            body, packed = body + packed, struct.pack(order + "I", 8 + len(body))
        directory += struct.pack(order + "HHI", tag, 4, len(values)) + packed
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(directory) // 12) + directory + bytes(4)


def shown(data):
    return decode_image(data, colour=True).pixels


@pytest.mark.parametrize("factor", [257, 16])
@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize(
    "layout", [{}, {"order": ">"}, {"deflate": True}, {"tile": 64}, {"tile": 256, "deflate": True}]
)
def test_16_bit_tiff_in_every_layout(layout, planar, factor):
    assert difference(shown(tiff(RGB.astype(int) * factor, planar=planar, **layout)), RGB) == 0


@pytest.mark.parametrize("planar", [True, False])
def test_16_bit_tiff_that_is_turned_or_cmyk_or_has_a_fourth_sample(planar):
    deep, alpha = RGB.astype(int) * 257, ALPHA.astype(int) * 257
    for samples, tags, expected in [
        (np.rot90(deep), {274: [6]}, RGB),
        (np.dstack([65535 - deep, alpha * 0]), {262: [5]}, RGB),
        (np.dstack([deep, alpha]), {338: [0]}, RGB),
        (np.dstack([deep, alpha]), {338: [2]}, ON_WHITE),
        (np.dstack([deep // 2, alpha * 0 + 32767]), {338: [1]}, RGB / 2 + 128),
    ]:
        assert difference(shown(tiff(samples, planar=planar, tags=tags)), expected) < 1, tags


@pytest.mark.parametrize("deflate", [True, False])
def test_16_bit_tiff_in_which_zero_is_white(deflate):
    data = tiff(
        65535 - GREY[..., None].astype(int) * 257, planar=False, deflate=deflate, tags={262: [0]}
    )
    assert difference(decode_image(data).pixels, GREY) == 0


@pytest.mark.parametrize("white", [15, 100, 255, 300, 1000, 4095, 20000, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_pnm_is_scaled_by_its_own_white(kind, white):
    picture = (RGB if kind % 3 == 0 else GREY)[:100]
    values = np.rint(picture * (white / 255)).astype(">u2" if white > 255 else "u1")
    body = values.tobytes() if kind > 4 else " ".join(map(str, values.flat)).encode() + b"\n"
    data = f"P{kind}\n# a comment\n150 100\n{white}\n".encode() + body
    pixels = decode_image(data, colour=kind % 3 == 0).pixels
    assert difference(pixels, values * (255 / white)) < 0.6


@pytest.mark.parametrize("format_name", ["PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_what_is_transparent_stays_hidden(format_name):
    data = saved(Image.fromarray(np.dstack([RGB, ALPHA])), format_name, exact=True)
    assert difference(shown(data), ON_WHITE) < 3
    assert decode_image(data).pixels[:, :60].min() > 245


@pytest.mark.parametrize(
    ("format_name", "mode", "key"),
    [("GIF", "P", 7), ("PNG", "P", 7), ("PNG", "L", 7), ("PNG", "RGB", (7, 8, 9)), ("PNG", "1", 0)],
)
def test_a_transparent_colour_stays_hidden(format_name, mode, key):
    picture = portrait().convert(mode)
    picture.paste(key, (0, 0, 64, 203))
    pixels = shown(saved(picture, format_name, transparency=key))
    assert pixels[:, :64].min() == 255
    assert mode == "1" or difference(pixels[:, 64:], np.array(picture.convert("RGB"))[:, 64:]) < 3


@pytest.mark.parametrize("format_name", ["PNG", "TIFF"])
def test_half_transparent_grey_is_half_way_to_white(format_name):
    picture = Image.fromarray(np.dstack([GREY, np.full_like(GREY, 128)]))
    assert difference(decode_image(saved(picture, format_name)).pixels, GREY / 2 + 127) < 1


def in_display_p3(srgb):
    """By a matrix of its own, so that the profile is checked too."""
    value = srgb / 255
    linear = np.where(value > 0.04045, ((value + 0.055) / 1.055) ** 2.4, value / 12.92)
    linear = (
        linear @ np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]).T
    )
    value = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, linear * 12.92)
    return Image.fromarray(np.rint(value * 255).astype(np.uint8))


ORANGE = np.full((40, 60, 3), (240, 100, 40), np.uint8)
P3 = profile_of_primaries(12)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_wide_gamut_colours_are_kept(format_name):
    assert difference(np.array(in_display_p3(ORANGE)), ORANGE) > 12
    data = saved(in_display_p3(ORANGE), format_name, 6, icc_profile=P3)
    assert difference(shown(data), ORANGE) < 2
    part = decode_image(data, colour=True, windows=np.array([[10.0, 5, 30, 20]])).pixels
    assert np.array_equal(part[5:22, 10:32], shown(data)[5:22, 10:32])


def test_a_pngs_colour_codes_come_before_its_profile():
    png = saved(Image.fromarray(ORANGE), "PNG", icc_profile=P3)
    srgb = png_chunk(b"cICP", bytes([1, 13, 0, 1]))
    assert difference(shown(png[:33] + srgb + png[33:]), ORANGE) == 0


def test_a_gamut_may_be_named_by_its_code_or_span_several_segments():
    picture = in_display_p3(ORANGE)
    png = saved(picture, "PNG")
    codes = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    for data in (
        png[:33] + png_chunk(b"cICP", bytes([12, 13, 0, 1])) + png[33:],
        saved(picture, "HEIF", **codes),
        saved(picture, "JPEG", icc_profile=P3 + bytes(150_000)),
    ):
        assert difference(shown(data), ORANGE) < 2


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize("space", ["sRGB", "LAB", None])
def test_a_plain_or_useless_profile_changes_nothing(format_name, space):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile(space)).tobytes() if space else b"?"
    with_profile = shown(saved(portrait(), format_name, icc_profile=profile))
    assert np.array_equal(with_profile, shown(saved(portrait(), format_name)))


def test_heic_reports_the_orientation_that_it_applies():
    exif = struct.pack(">HHIH", 0x0112, 3, 1, 6)
    upright = Image.Exif()
    upright[0x0112] = 1
    portrait().save(file := io.BytesIO(), "HEIF", exif=upright.tobytes())
    exif_only = file.getvalue().replace(exif[:-1] + b"\1", exif)
    assert exif in exif_only
    assert read_header(exif_only).orientation == 1
    assert difference(shown(exif_only), RGB) < 6

    turned = saved(portrait(), "HEIF", 6)
    assert exif in turned
    boxes_only = turned.replace(exif, exif[:-1] + b"\1")
    assert read_header(boxes_only).orientation == 6
    assert difference(shown(boxes_only), RGB) < 3

"""POST /align/crop and /align/preview."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from facepin.derived.crops import crop_faces
from facepin.imaging import decode_image
from http_support import BOX_TEXT, PHOTO, PHOTO_BASE64, answer, problem
from sample_images import portrait, saved

COLOUR = decode_image(PHOTO, colour=True).pixels


def opened(content):
    return Image.open(io.BytesIO(content))


def test_crops_in_json_are_the_librarys(server):
    boxes = {"box": [BOX_TEXT, "10,10,200,200"]}
    plain = answer(server.client.post("/align", params=boxes, content=PHOTO))
    params = boxes | {"template": "ffhq", "size": 64}
    cropped = answer(server.client.post("/align/crop", params=params, content=PHOTO))
    for face in cropped["faces"]:
        served = face.pop("crop")
        [crop] = crop_faces(COLOUR, np.float32(face["landmarks"]), "ffhq", 64)
        content = base64.b64decode(served["image"].removeprefix("data:image/png;base64,"))
        assert np.array_equal(opened(content), crop.image)
        assert np.allclose(served["matrix"], crop.matrix)
    assert cropped == plain


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("image/*", "PNG"),
        ("image/jpeg", "JPEG"),
        ("application/json;q=0.5, image/webp", "WEBP"),
        ("image/png;q=0, image/*", "JPEG"),
        ("image/png;q=.2, IMAGE/WEBP; Q=0.25", "WEBP"),
    ],
)
def test_accept_asks_for_the_crop_itself(server, accept, kind):
    reply = server.client.post(
        f"/align/crop?box={BOX_TEXT}", content=PHOTO, headers={"accept": accept}
    )
    assert reply.headers["content-type"] == f"image/{kind.lower()}"
    assert (opened(reply.content).format, opened(reply.content).size) == (kind, (112, 112))
    assert np.shape(json.loads(reply.headers["x-crop-matrix"])) == (2, 3)


@pytest.mark.parametrize(
    ("route", "accept", "kind"),
    [("crop", "image/png;q=0", "application/json"), ("preview", "image/jpeg;q=0.0", "image/png")],
)
def test_a_type_with_no_weight_is_not_sent(server, route, accept, kind):
    path = f"/align/{route}?box={BOX_TEXT}"
    reply = server.client.post(path, content=PHOTO, headers={"accept": accept})
    assert reply.headers["content-type"] == kind


@pytest.mark.parametrize(
    "framing",
    [
        {"template": "insightface", "size": 256},
        {"size": "96x128", "margin": 0.25},
        {"template": [[30, 40], [70, 40], [50, 60], [35, 80], [65, 80]], "size": "100x120"},
    ],
)
def test_any_framing_gives_the_librarys_crop_in_the_query_and_in_json(server, framing):
    query = {name: str(value) for name, value in framing.items()} | {"box": BOX_TEXT}
    result = answer(server.client.post("/align/crop", params=query, content=PHOTO))
    body = {"image": PHOTO_BASE64, "boxes": BOX_TEXT, **framing}
    assert answer(server.client.post("/align/crop", json=body)) == result
    [face] = result["faces"]
    photo = decode_image(PHOTO, colour=True).pixels
    [expected] = crop_faces(photo, np.float32(face["landmarks"]), **framing)
    served = opened(base64.b64decode(face["crop"]["image"].partition(",")[2]))
    assert np.array_equal(served, expected.image)


def test_crops_that_cannot_be_given_are_refused(server):
    def post(query, accept="*/*"):
        return server.client.post(f"/align/crop?{query}", content=PHOTO, headers={"accept": accept})

    box = f"box={BOX_TEXT}&"
    assert "there are 2" in problem(post(box * 2, "image/png"), 406, "not-one-face")
    assert "wings" in problem(post("model=wings"), 422, "missing-points")
    assert "max_pixels" in problem(post(box * 8 + "size=4096"), 413, "limit-exceeded")


def test_a_preview_is_the_photo_with_marks_on_the_face(server):
    reply = server.client.post(f"/align/preview?box={BOX_TEXT}&format=png", content=PHOTO)
    changed = (np.asarray(opened(reply.content)) != COLOUR).any(axis=2)
    assert changed[74:172, 178:270].mean() > 0.05
    assert not changed[300:].any()
    accept = {"accept": "application/octet-stream"}
    untyped = server.client.post(reply.url, content=PHOTO, headers=accept)
    assert (untyped.headers["content-type"], untyped.content) == (accept["accept"], reply.content)


@pytest.mark.parametrize("route", ["crop", "preview"])
def test_pictures_are_upright_and_carry_no_metadata(server, route):
    upload = saved(portrait(), "JPEG", orientation=6, comment=b"a private note")
    headers = {"accept": "image/jpeg"}
    reply = server.client.post(f"/align/{route}?box=9,9,99,99", content=upload, headers=headers)
    assert opened(reply.content).size == {"crop": (112, 112), "preview": portrait().size}[route]
    assert not opened(reply.content).getexif()
    assert b"private" not in reply.content


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM"]
)
def test_a_jpeg_preview_keeps_the_colours_of_any_format(server, kind):
    upload = saved(portrait(), kind)
    reply = server.client.post("/align/preview?box=5,5,45,45", content=upload)
    pixels = decode_image(upload, colour=True).pixels
    off = np.abs(np.asarray(opened(reply.content), int) - pixels)
    assert off[120:].mean() < 6 < off[5:45, 5:45].mean()

"""POST /align/batch."""

import json

import pytest

from http_support import BOX, BOX_TEXT, PHOTO, PHOTO_BASE64, answer, problem


def test_each_image_gets_its_result_or_its_error_in_order(server):
    alone = answer(server.client.post(f"/align?box={BOX_TEXT}&include=pose", content=PHOTO))
    images = [PHOTO, b"text", PHOTO[:9000], PHOTO, PHOTO, PHOTO]
    boxes = [json.dumps([BOX])] * 3 + ["[[900, 900, 990, 990]]", "null", json.dumps(BOX)]
    files = [("image", image) for image in images]
    reply = server.client.post("/align/batch?include=pose", files=files, data={"boxes": boxes})
    first, *failed, last = answer(reply)["results"]
    assert first == last == alone
    codes = [result["error"]["code"] for result in failed]
    assert codes == ["unsupported-image", "unreadable-image", "bad-box", "no-detector"]


def post_form(server, order, boxes):
    """`order` has an i for each image and a b for each field named box."""
    texts = iter(boxes)
    files = [("image", PHOTO) if kind == "i" else ("box", (None, next(texts))) for kind in order]
    return server.client.post("/align/batch", files=files)


@pytest.mark.parametrize("order", ["ibibib", "bibibi", "iiibbb", "bbbiii"])
def test_a_box_field_for_each_image_belongs_to_that_image(server, order):
    results = answer(post_form(server, order, [BOX_TEXT] * 3))["results"]
    assert [len(result["faces"]) for result in results] == [1, 1, 1]
    first, blank, last = answer(post_form(server, order, [BOX_TEXT, "", "9,9,99,99"]))["results"]
    assert [face["box"] for face in first["faces"] + last["faces"]] == [BOX, [9, 9, 99, 99]]
    assert blank["error"]["code"] == "no-detector"


@pytest.mark.parametrize(("order", "faces"), [("iib", [1, 1]), ("ibb", [2])])
def test_one_box_or_one_image_leaves_no_doubt(server, order, faces):
    results = answer(post_form(server, order, [BOX_TEXT] * 2))["results"]
    assert [len(result["faces"]) for result in results] == faces


@pytest.mark.parametrize("order", ["ibbi", "ibibb"])
def test_box_fields_that_do_not_pair_with_the_images_are_refused(server, order):
    assert "one for each" in problem(post_form(server, order, [BOX_TEXT] * 3), 422, "bad-option")


def test_in_json_an_image_may_have_options_of_its_own(server):
    images = [
        {"image": PHOTO_BASE64},
        {"image": PHOTO_BASE64, "model": "faces", "boxes": [BOX, BOX]},
        {"image": "?"},
        {"image": PHOTO_BASE64, "colour": 1},
    ]
    reply = server.client.post("/align/batch", json={"images": images, "model": "wings"})
    wings, faces, *failed = answer(reply)["results"]
    assert (wings["model"], faces["model"], len(faces["faces"])) == ("wings", "faces", 2)
    assert [result["error"]["code"] for result in failed] == ["unreadable-image", "bad-option"]


@pytest.mark.parametrize(
    ("sent", "status", "code"),
    [
        ({"content": PHOTO}, 400, "malformed-body"),
        ({"json": {"images": "x"}}, 422, "bad-option"),
        ({"json": {"images": [], "model": "face99"}}, 404, "unknown-model"),
        ({"files": [("image", PHOTO)] * 2, "data": {"boxes": "[]"}}, 422, "bad-option"),
    ],
)
def test_a_fault_of_the_whole_batch_refuses_it(server, sent, status, code):
    assert problem(server.client.post("/align/batch", **sent), status, code)

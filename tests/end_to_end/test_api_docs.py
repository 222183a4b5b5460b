""" "Try it out" at /docs, in headless Chromium, against a real server."""

import base64
import io
import json
import shutil

import httpx
import numpy as np
import pytest
from PIL import Image, ImageOps

from servers import running_server
from support import SAMPLE_BOX, SAMPLE_PHOTO

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

SHIFT = 160
BOX = [value + SHIFT for value in SAMPLE_BOX]


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """The user's own: its face is not where the sample's is."""
    path = tmp_path_factory.mktemp("photos") / "own.jpg"
    ImageOps.expand(Image.open(SAMPLE_PHOTO), (SHIFT, SHIFT, 0, 0), "grey").save(path)
    return path


@pytest.fixture(scope="module")
def server():
    with running_server("--processes", 1) as started:
        yield started


@pytest.fixture(scope="module")
def page():
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield browser.new_page()


class Form:
    """One route's form, with the photos chosen."""

    def __init__(self, page, server, name, *photos):
        self.page = page
        page.goto(f"{server.url}/docs")
        self.route = page.locator(f"#operations-align-{name}")
        self.route.locator(".opblock-summary-control").click()
        self.route.get_by_role("button", name="Try it out").click()
        image = self.field("image")
        for number, photo in enumerate(photos):
            self.item(image, number).set_input_files(photo)

    def field(self, name):
        return self.route.locator(f"tr[data-property-name={name}]")

    def choose_body(self, media_type):
        self.route.locator(".body-param-content-type select").select_option(media_type)

    def item(self, row, number):
        inputs = row.locator("input:not([type=checkbox])")
        if inputs.count() <= number:
            row.get_by_role("button", name="Add").click()
        return inputs.nth(number)

    def set(self, row, value):
        if row.locator("select").count():
            row.locator("select").select_option(value)
        else:
            self.item(row, 0).fill(value)
        # The page hands a value over a moment after it was typed.
        self.page.wait_for_timeout(400)

    def execute(self):
        # Chromium does not always keep the body of an answer, so the test reads it in the page.
        self.page.evaluate(KEEP_ANSWER)
        self.route.get_by_role("button", name="Execute").click()
        status, body = self.page.wait_for_function("window.answer").json_value()
        reply = httpx.Response(status, content=bytes(body))
        assert reply.status_code == 200, reply.text
        return reply


KEEP_ANSWER = """() => {
    const fetch = window.fetch;
    window.answer = null;
    window.fetch = async (...request) => {
        const reply = await fetch(...request);
        window.answer = [reply.status, [...new Uint8Array(await reply.clone().arrayBuffer())]];
        return reply;
    };
}"""


def assert_found(result):
    [face] = result["faces"]
    assert np.abs(np.mean(face["landmarks"], 0) - np.reshape(BOX, (2, 2)).mean(0)).max() < 20


@pytest.mark.parametrize("route", ["align", "align_crop"])
def test_a_chosen_file_is_enough(page, server, photo, route):
    assert_found(Form(page, server, route, photo).execute().json())


def test_a_batch_takes_two_images_with_or_without_their_boxes(page, server, photo):
    form = Form(page, server, "align_batch", SAMPLE_PHOTO, photo)
    assert_found(form.execute().json()["results"][1])
    boxes = [[list(SAMPLE_BOX)], [BOX, BOX]]
    form = Form(page, server, "align_batch", SAMPLE_PHOTO, photo)
    for number, each in enumerate(boxes):
        form.item(form.field("boxes"), number).fill(json.dumps(each))
        page.wait_for_timeout(400)
    results = form.execute().json()["results"]
    assert [[face["box"] for face in result["faces"]] for result in results] == boxes


@pytest.mark.parametrize("width", [1280, 390])
def test_the_file_comes_first_and_the_body_can_change_to_json_and_back(page, server, photo, width):
    page.set_viewport_size({"width": width, "height": 720})
    form = Form(page, server, "align", photo)
    assert form.field("image").bounding_box()["y"] - form.route.bounding_box()["y"] < 450
    assert form.route.locator(".parameter__name", has_text="effort").count() == 1
    form.choose_body("application/json")
    text = form.route.locator("textarea.body-param__text")
    playwright.expect(text).to_have_value(json.dumps({"image": "<base64>"}, indent=2))
    text.fill(json.dumps({"image": base64.b64encode(photo.read_bytes()).decode()}))
    page.wait_for_timeout(400)
    assert_found(form.execute().json())
    form.choose_body("multipart/form-data")
    form.item(form.field("image"), 0).set_input_files(photo)
    assert_found(form.execute().json())


def test_each_option_can_be_set(page, server, photo):
    form = Form(page, server, "align_crop", photo)
    corner_and_size = [*BOX[:2], BOX[2] - BOX[0], BOX[3] - BOX[1]]
    for name, value in {
        "boxes": json.dumps([corner_and_size]),
        "box_format": "xywh",
        "model": "face68-lbf",
        "include": "pose",
        "threshold": "0.5",
        "rotations": "true",
        "format": "jpeg",
    }.items():
        form.set(form.field(name), value)
    result = form.execute().json()
    [face] = result["faces"]
    assert (result["model"], face["box"], "pose" in face) == ("face68-lbf", BOX, True)
    assert face["crop"]["image"].startswith("data:image/jpeg")


@pytest.mark.parametrize(("route", "side"), [("align_crop", 1024), ("align_preview", 512 + SHIFT)])
def test_the_chosen_image_type_and_the_templates_own_size_count(page, server, photo, route, side):
    form = Form(page, server, route, photo)
    if route == "align_crop":
        form.set(form.field("template"), "ffhq")
    form.route.locator(".responses-wrapper select").first.select_option("image/webp")
    picture = Image.open(io.BytesIO(form.execute().content))
    assert (picture.format, picture.size) == ("WEBP", (side, side))

"""The demo page in headless Chromium, against a real server.

Opening a page is slow, so each test walks through several cases that belong together.
"""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from browsers import chromium
from facepin import landmarks_3d, read_image
from facepin.derived.quality import Problem
from facepin.detection import DEFAULT_THRESHOLD
from facepin.imaging.encode import encode_image
from facepin.model.bundled import DEFAULT_MODEL
from facepin.model.file import write_model
from random_models import random_model
from sample_face import PHOTO, landmarks, moved, turned_and_scaled
from sample_images import saved
from servers import running_server
from support import SAMPLE_BOX, SAMPLE_PHOTO

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl on PATH")

KEY = "open sesame"
NO_DETECTOR = "--detector", "none"
BARS = "bars => bars.map(bar => [bar.textContent, +bar.style.getPropertyValue('--share')])"
PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("webcam")) as browser:
        yield browser


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """No detector, low limits, and a second model that is not of faces."""
    wings = tmp_path_factory.mktemp("models") / "wings.facepin"
    write_model(random_model(points=12, card={"licence": "<b>free</b>"}), wings)
    limits = "--max-body-bytes", "2MiB", "--max-pixels", 1_500_000
    with running_server(
        "--model", DEFAULT_MODEL, "--model", wings, *NO_DETECTOR, *limits
    ) as server:
        yield server


@pytest.fixture(scope="module")
def guarded():
    """A detector, and an API key."""
    with running_server("--model", DEFAULT_MODEL, env={"FACEPIN_API_KEYS": KEY}) as server:
        yield server


@contextmanager
def visit(browser, url, prepare=None, **settings):
    """The page may throw no exception, and ask for nothing that is not under its own address."""
    permissions = ["camera", "clipboard-read", "clipboard-write"]
    with browser.new_context(permissions=permissions, **settings) as context:
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: asked.append(request.url))
        if prepare:
            prepare(page)
        page.goto(url)
        yield page
        assert faults == []
        assert [one for one in asked if not one.startswith((url, "blob:", "data:"))] == []


@pytest.fixture
def page(browser, plain):
    with visit(browser, f"{plain.url}/") as page:
        settled(page)
        yield page


def settled(page):
    """Waits for the crop, which every change clears and which is fetched last."""
    expect(page.locator("#crop")).to_have_attribute("src", re.compile("blob:"))


def says(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def drawn_points(page, faces=".chosen"):
    paths = page.locator(f"#overlay {faces} .points").evaluate_all(
        "paths => paths.map(path => path.getAttribute('d')).join('')"
    )
    return np.array(re.findall(r"M([-\d.]+),([-\d.]+)", paths), float)


def upload(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": content})


def type_box(page, box):
    page.fill("#box", ",".join(f"{corner:g}" for corner in box))
    page.press("#box", "Enter")


def drag(page, box):
    page.locator("#frame").scroll_into_view_if_needed()
    area = page.locator("#frame").bounding_box()
    *corner, width, _ = map(float, page.get_attribute("#overlay", "viewBox").split())
    start, end = (np.reshape(box, (2, 2)) - corner) * area["width"] / width + (area["x"], area["y"])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def download(page, button):
    with page.expect_download() as saving:
        page.click(button)
    return saving.value.suggested_filename, saving.value.path().read_bytes()


def check_the_copied_command(page, folder, crop_size):
    """It must give the faces that are drawn and saved, and the crop that is saved."""
    settled(page)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    command, env = page.evaluate("navigator.clipboard.readText()"), os.environ | {"API_KEY": KEY}
    assert KEY not in command
    text = subprocess.check_output(command, shell=True, cwd=folder, env=env, text=True)
    answers = json.loads("[" + text.replace('}{"model"', '},{"model"') + "]")
    faces = [face for answer in answers for face in answer["faces"]]
    assert np.allclose(np.vstack([face["landmarks"] for face in faces]), drawn_points(page, "g"))
    assert json.loads(download(page, "#save-json")[1])["faces"] == faces
    name, crop = download(page, "#save-crop")
    [by_curl] = folder.glob("*.face*.png")
    assert by_curl.read_bytes() == crop
    assert read_image(by_curl).pixels.shape == (crop_size, crop_size)
    by_curl.unlink()
    return name


@needs_curl
def test_the_sample_is_shown_with_all_its_results_and_a_command_for_them(page, tmp_path):
    assert abs(drawn_points(page) - landmarks()).mean() < 1
    expect(page.locator("#measures")).to_contain_text(re.compile(r"score.*yaw-?\d+°head pitch"))
    expect(page.locator("#timings")).to_contain_text(re.compile(r"decode[\d.]+ ms"))
    expect(page.locator("#threshold")).to_be_disabled()
    assert check_the_copied_command(page, tmp_path, 112) == "sample.face1.png"

    [face] = json.loads(download(page, "#save-json")[1])["faces"]
    bars = dict(page.locator(".bars dt").evaluate_all(BARS))
    assert bars == {name: value or 0 for name, value in face["blendshapes"].items()}
    # Nearly all the triangles of a face that looks ahead are turned to the camera.
    triangles = re.findall(r"M([^z]+)z", page.get_attribute("#overlay .mesh", "d"))
    corners = {tuple(json.loads(f"[{xy}]")) for triangle in triangles for xy in triangle.split()}
    assert len(triangles) > 750
    assert corners <= {(x, y) for x, y, _ in face["mesh"]}
    ray = json.loads(f"[{page.get_attribute('#overlay .gaze', 'd').split('l')[-1]}]")
    assert np.array_equal(np.sign(ray), np.sign([face["gaze"]["yaw"], -face["gaze"]["pitch"]]))
    words = page.evaluate("import('./static/demo/words.js').then(words => words.PROBLEMS)")
    assert tuple(words) == get_args(Problem)
    verdict = page.locator("#verdict li").all_text_contents()
    assert verdict == [words[problem] for problem in face["quality"]["problems"]]
    assert verdict[0].startswith("The face is too small.")

    name = "it's $(my) <b>face.jpg"
    shutil.copy(SAMPLE_PHOTO, tmp_path / name)
    upload(page, name, SAMPLE_PHOTO.read_bytes())
    says(page, "Drag a box around a face.")
    type_box(page, SAMPLE_BOX)
    settled(page)
    quick = drawn_points(page)
    page.select_option("#effort", "best")
    check_the_copied_command(page, tmp_path, 112)
    assert 0 < abs(drawn_points(page) - quick).mean() < 1

    page.select_option("#model", "wings")
    expect(page.locator("#measures")).to_have_text(re.compile(r"points12$"))
    expect(page.locator("#crop, #quality-card, #expression").filter(visible=True)).to_have_count(0)
    expect(page.locator("#licence")).to_have_text("Licence: <b>free</b>")


def test_boxes_by_mouse_and_keyboard(page):
    page.check("[name=zoom]")
    drag(page, (170, 70, 280, 180))  # It replaces the sample's box, which holds the same face.
    expect(page.locator("#box")).to_have_value("170,70,280,180")
    page.uncheck("[name=zoom]")
    page.focus("#webcam")
    for key in ("Tab", "ArrowRight", "Shift+ArrowUp"):
        page.keyboard.press(key)
    expect(page.locator("#curl")).to_contain_text("box=176,70,286,174")

    drag(page, (400, 10, 500, 110))
    says(page, "1 face. The red box has a low score")
    assert page.get_attribute("#overlay .doubtful .unseen", "d")
    page.keyboard.press("Delete")
    expect(page.locator("#status")).to_have_text("1 face.")

    photo, matrix = turned_and_scaled(25)
    centre = moved([np.reshape(SAMPLE_BOX, (2, 2)).mean(axis=0)], matrix)[0]
    upload(page, "turned.png", encode_image(photo, "png"))
    says(page, "Drag a box around a face.")
    type_box(page, [*(centre - 48), *(centre + 48)])
    page.check("[name=pose]")
    steps = [page.get_attribute(f"#overlay .{axis}", "d").split("l")[1] for axis in ("right", "up")]
    points = landmarks_3d(drawn_points(page))
    x, y = np.array(steps[0].split(","), float)
    roll = np.arctan2(*(points[45] - points[36])[1::-1])
    assert np.arctan2(y, x) == pytest.approx(roll, abs=0.05)
    assert max(map(float, steps[1].split(","))) < 0


def test_photos_load_upright_and_a_bad_one_is_refused_in_plain_words(page):
    before = drawn_points(page)
    for name, content, words in [
        ("<i>.jpg", b"not a picture", "<i>.jpg: The file is not an image in a known format"),
        ("big.tif", bytes(2**21 + 1), "The photo is too large: the limit is 2 MB."),
        ("a.png", saved(Image.new("L", (2000, 1000)), "PNG"), "2 megapixels, and the limit is 1.5"),
    ]:
        upload(page, name, content)
        says(page, words)
        settled(page)
        assert np.array_equal(drawn_points(page), before)
    type_box(page, (900, 900, 950, 950))
    says(page, "lies wholly outside the photo")
    page.click("#dismiss")
    says(page, "These results are from before your last change.")

    for height, kind in enumerate(["JPEG", "TIFF", "HEIF"], 300):
        page.evaluate(
            """content => {
              const dataTransfer = new DataTransfer();
              const bytes = Uint8Array.from(atob(content), c => c.charCodeAt());
              dataTransfer.items.add(new File([bytes], "a.jpg", {type: "image/jpeg"}));
              document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
            }""",
            base64.b64encode(saved(Image.fromarray(PHOTO[:height]), kind, 6)).decode(),
        )
        expect(page.locator("#overlay")).to_have_attribute("viewBox", f"-0.5 -0.5 512 {height}")
        type_box(page, SAMPLE_BOX)
        settled(page)
        assert abs(drawn_points(page) - landmarks()).mean() < 1

    held = []
    page.route("**/align/preview", lambda route: route.continue_() if held else held.append(route))
    with page.expect_request("**/align/preview"):
        upload(page, "a.png", encode_image(PHOTO[:200], "png"))
    page.select_option("#model", "wings")  # The photo is still loading.
    expect(page.locator("#overlay")).to_have_attribute("viewBox", "-0.5 -0.5 512 200")
    says(page, "Drag a box around a face.")


def test_a_service_that_hangs_or_is_down_spoils_no_result(browser, plain):
    with visit(browser, f"{plain.url}/", lambda page: page.clock.install()) as page:
        settled(page)
        before, held = drawn_points(page), []
        page.route("**/align?*", lambda route: held.append(route))
        page.focus("#effort")
        with page.expect_request("**/align?*"):
            page.keyboard.press("ArrowDown")
        page.clock.fast_forward(10_000)
        says(page, "The service has not answered yet.")
        page.route("**/align?*", lambda route: route.abort())
        page.click("#retry")
        says(page, "does not answer. Is it running?")
        assert np.array_equal(drawn_points(page), before)
        page.unroute_all()
        page.click("#retry")
        settled(page)
        expect(page.locator("#curl")).to_contain_text("effort=best")
        expect(page.locator("#effort")).to_be_focused()


def test_on_a_phone_under_a_path_prefix(browser, plain):
    outer = f"{plain.url}/tools/faces/"

    def strip_prefix(route):  # As a gateway does.
        route.fulfill(response=route.fetch(url=route.request.url.replace(outer, f"{plain.url}/")))

    with visit(
        browser, outer, lambda page: page.route(f"{outer}**", strip_prefix), **PHONE
    ) as page:
        settled(page)
        expect(page.locator("#curl")).to_contain_text("/tools/faces/align?")
        device, before = page.context.new_cdp_session(page), page.input_value("#box")

        def swipe():
            area = page.locator("#frame").bounding_box()
            for kind, step in [("touchStart", 0), *(("touchMove", step) for step in range(1, 6))]:
                finger = {"x": area["x"] + 200 - 10 * step, "y": area["y"] + 250 - 20 * step}
                device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
            device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        for control in ("#template", "#effort"):
            page.focus(control)
            scroll = page.evaluate("scrollY")
            page.keyboard.press("ArrowDown")
            settled(page)
            expect(page.locator(control)).to_be_focused()
            assert page.evaluate("scrollY") == scroll > 0

        # A finger scrolls, unless it is asked to draw.
        page.evaluate("scrollTo(0, 0)")
        page.tap("#draw")
        swipe()
        expect(page.locator("#box")).to_have_value(re.compile(f"{before}; "))
        drawn = page.input_value("#box")
        assert page.evaluate("scrollY") == 0
        swipe()
        page.wait_for_function("scrollY > 0")
        assert page.input_value("#box") == drawn
        page.set_viewport_size({"width": 320, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_webcam_may_be_cancelled_refused_unplugged_or_frozen(page):
    before = drawn_points(page)
    page.evaluate(
        """() => {
          const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
          navigator.mediaDevices.getUserMedia = async (kind) => {
            if (window.refuse) throw new DOMException("Permission denied", "NotAllowedError");
            return (window.media = await open(kind));
          };
          document.getElementById("webcam").click();
          document.getElementById("webcam").click();
        }"""
    )
    page.wait_for_function("window.media?.getTracks().every(track => track.readyState == 'ended')")

    page.evaluate("window.refuse = true")
    page.click("#webcam")
    says(page, "The webcam is not allowed.")
    assert np.array_equal(drawn_points(page), before)
    page.evaluate("window.refuse = false")
    page.click("#retry")
    expect(page.locator("#face")).to_have_text("#1")  # With no detector, it starts from the middle.

    page.evaluate("media.getTracks()[0].dispatchEvent(new Event('ended'))")
    says(page, "The webcam has stopped.")
    assert np.array_equal(drawn_points(page), before)
    page.click("#retry")
    expect(page.locator("#face")).to_have_text("#1")
    page.click("#webcam")
    expect(page.locator("#curl")).to_contain_text("webcam.jpg")
    assert abs(drawn_points(page) - (landmarks() - (64, 0)) * 2).mean() < 4


@pytest.mark.slow
def test_the_webcam_outlasts_a_restart_and_a_hang_and_notices_that_frames_stop(browser):
    arguments = "--model", DEFAULT_MODEL, *NO_DETECTOR
    with ExitStack() as visiting:
        with running_server(*arguments) as first:
            page = visiting.enter_context(visit(browser, f"{first.url}/"))
            page.click("#webcam")
            expect(page.locator("#face")).to_have_text("#1")
        says(page, "Reconnecting")
        expect(page.locator("#overlay g")).to_have_count(0)
        with running_server(*arguments, "--port", first.port):
            expect(page.locator("#status")).to_have_text("1 face.")
            page.evaluate("() => { WebSocket.prototype.send = () => {} }")
            says(page, "The service does not answer. Reconnecting")
            page.evaluate("document.getElementById('video').srcObject.getTracks()[0].stop()")
            says(page, "The webcam has stopped.")
            settled(page)


@needs_curl
def test_a_crowd_with_a_missed_face_and_the_webcam_behind_an_api_key(browser, guarded, tmp_path):
    # Fourteen faces in two rows, and then one more that is too faint for the detector.
    tile = PHOTO[40:200, 150:310]
    crowd = np.vstack([np.tile(tile, (2, 7, 1)), np.zeros((160, 1120, 3), np.uint8)])
    crowd[320:, :160] = tile // 64
    (tmp_path / "crowd.png").write_bytes(encode_image(crowd, "png"))
    with visit(browser, f"{guarded.url}/") as page:
        expect(page.locator("#status")).to_have_text("This service needs an API key.")
        page.set_input_files("#file", tmp_path / "crowd.png")
        for key, status in [("wrong", "refused that API key"), (KEY, "14 faces.")]:
            page.fill("#key", key)
            page.press("#key", "Enter")
            says(page, status)
        expect(page.locator("#key-form")).to_be_hidden()
        expect(page.locator("#key-note")).to_be_visible()
        detected = drawn_points(page, "g")

        drag(page, (28, 34, 120, 132))
        says(page, "14 faces. A dashed box is on a face that was already found.")
        drag(page, (28, 354, 120, 452))
        expect(page.locator("#face")).to_have_value("15 of 15")
        assert np.array_equal(drawn_points(page, "g")[:-68], detected)
        page.select_option("#face", index=1)
        assert np.array_equal(drawn_points(page), detected[68:136])
        page.select_option("#template", "ffhq")
        assert check_the_copied_command(page, tmp_path, 512) == "crowd.face2.png"

        expect(page.locator("#threshold")).to_have_value(str(DEFAULT_THRESHOLD))
        page.press("#threshold", "End")
        expect(page.locator("#overlay g")).to_have_count(2)  # Only the drawn boxes are left.
        page.fill("#threshold", str(DEFAULT_THRESHOLD))
        page.click("#webcam")
        expect(page.locator("#face")).to_have_text("#1")

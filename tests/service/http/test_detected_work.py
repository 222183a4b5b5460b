"""The limits on work, some of whose size is only known once the detector has run."""

import pytest
from PIL import Image

from http_support import BOX_TEXT, PHOTO, answer, begin_post, problem
from sample_images import saved
from servers import eventually, running_server
from support import SAMPLE_PHOTO

BOXED = f"/align?box={BOX_TEXT}"


@pytest.fixture(scope="module")
def limited():
    flags = ["--processes", 1, "--threads", 2, "--max-boxes", 5, "--max-work-seconds", 0.7]
    flags += ["--max-work-bytes", "200MiB"]
    with running_server(*flags) as started:
        yield started


def crowd(count):
    face = Image.open(SAMPLE_PHOTO).crop((125, 25, 325, 225)).resize((120, 120))
    row = Image.new("RGB", (120 * count, 120))
    for number in range(count):
        row.paste(face, (120 * number, 0))
    return saved(row, "JPEG")


def test_the_answer_says_when_faces_were_cut_at_the_limit(limited):
    whole, cut = (answer(limited.client.post("/align", content=crowd(n))) for n in (5, 6))
    assert (len(whole["faces"]), "truncated" in whole) == (5, False)
    assert (len(cut["faces"]), cut["truncated"]) == (5, True)


def test_the_faces_detected_in_a_batch_count_together(limited):
    files = [("image", image) for image in (crowd(2), crowd(3), PHOTO, PHOTO, PHOTO, b"text")]
    first, second, *rest, bad = answer(limited.client.post("/align/batch", files=files))["results"]
    assert (len(first["faces"]), len(second["faces"])) == (2, 3)
    assert ["max_boxes" in result["error"]["detail"] for result in rest] == [True] * 3
    assert bad["error"]["code"] == "unsupported-image"


def test_each_face_of_a_detected_crowd_is_cropped(limited):
    faces = answer(limited.client.post("/align/crop", content=crowd(4)))["faces"]
    assert [face["crop"]["image"][:14] for face in faces] == ["data:image/png"] * 4


def test_work_past_the_limit_is_refused_before_it_starts(limited):
    scan = saved(Image.new("L", (8192, 6144)), "JPEG")
    reply = limited.client.post("/align?rotations=true&min_size=1", content=scan)
    assert "max_work_seconds" in problem(reply, 413, "limit-exceeded")
    assert "decode" not in reply.headers["server-timing"]
    assert answer(limited.client.post("/align", content=scan))["faces"] == []


def test_an_image_that_needs_too_much_memory_is_refused_before_it_is_decoded(limited):
    scan = Image.new("L", (5000, 4000))
    reply = limited.client.post(BOXED, content=saved(scan, "PNG"))
    assert "max_work_bytes" in problem(reply, 413, "limit-exceeded")
    assert "decode" not in reply.headers["server-timing"]
    assert answer(limited.client.post(BOXED, content=saved(scan, "JPEG")))["faces"]


def test_the_images_of_a_batch_share_the_limit_on_work(limited):
    files = [("image", saved(Image.new("L", (4000, 4000)), "PNG"))] * 4
    results = answer(limited.client.post(f"/align/batch?box={BOX_TEXT}", files=files))["results"]
    assert ["faces" in result for result in results] == [True, True, False, False]
    assert "max_work_seconds" in results[-1]["error"]["detail"]


def test_work_that_turns_out_to_pass_the_limit_is_stopped():
    endless_search = """
from facepin.detection import Detector
detect = Detector.detect
Detector.detect = lambda *given, **options: list(
    iter(lambda: detect(*given, **options), None)
) if options else detect(*given)
"""
    flags = ["--processes", 1, "--max-work-seconds", 0.2]
    with running_server(*flags, patch=endless_search) as server:
        reply = server.client.post("/align", content=PHOTO)
        assert "stopped at the limit (max_work_seconds)" in problem(reply, 413, "limit-exceeded")
        assert answer(server.client.post(BOXED, content=PHOTO))["faces"]


def test_a_search_stops_when_its_client_leaves(limited):
    scan, gone = saved(Image.new("L", (6000, 5000)), "JPEG"), {"route": "/align", "status": "499"}
    searches = limited.metric("facepin_stage_duration_seconds_count", stage="detect")
    with begin_post(limited, "/align?rotations=true&min_size=10", len(scan), scan):
        eventually(lambda: limited.metric("facepin_queue_depth", lane="large") == 1)
    eventually(lambda: limited.metric("facepin_requests_total", **gone) == 1)
    assert limited.metric("facepin_stage_duration_seconds_count", stage="detect") == searches

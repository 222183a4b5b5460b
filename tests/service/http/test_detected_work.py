"""The limits on work, some of whose size is only known once the detector has run."""

import sys
from contextlib import ExitStack

import pytest
from PIL import Image

from http_support import BOX_TEXT, PHOTO, after_warm_up, answer, begin_post, problem
from mixed_load import MIX, container_server, crowd_photo, peak_bytes, run_clients, thin_image
from sample_images import saved
from servers import eventually, running_server

BOXED = f"/align?box={BOX_TEXT}"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture(scope="module")
def limited():
    flags = ["--processes", 1, "--threads", 2, "--max-boxes", 5, "--max-work-seconds", 0.7]
    flags += ["--max-work-bytes", "200MiB"]
    with running_server(*flags) as started:
        yield started


@on_linux
def test_a_thin_image_is_searched_or_refused_at_little_cost(limited):
    before = peak_bytes(limited)
    reply = limited.client.post("/align?min_size=24", content=thin_image(1_000_000))
    assert reply.status_code in (200, 413)
    assert peak_bytes(limited) - before < 100 * 2**20


def test_the_answer_says_when_faces_were_cut_at_the_limit(limited):
    whole, cut = (answer(limited.client.post("/align", content=crowd_photo(n))) for n in (5, 6))
    assert (len(whole["faces"]), "truncated" in whole) == (5, False)
    assert (len(cut["faces"]), cut["truncated"]) == (5, True)


def test_the_faces_detected_in_a_batch_count_together(limited):
    files = [
        ("image", image) for image in (crowd_photo(2), crowd_photo(3), PHOTO, PHOTO, PHOTO, b"text")
    ]
    first, second, *rest, bad = answer(limited.client.post("/align/batch", files=files))["results"]
    assert (len(first["faces"]), len(second["faces"])) == (2, 3)
    assert ["max_boxes" in result["error"]["detail"] for result in rest] == [True] * 3
    assert bad["error"]["code"] == "unsupported-image"


def test_each_face_of_a_detected_crowd_is_cropped(limited):
    faces = answer(limited.client.post("/align/crop", content=crowd_photo(4)))["faces"]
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
    endless_search = after_warm_up("""
from facepin.detection import Detector
detect = Detector.detect
Detector.detect = lambda *given, **options: list(
    iter(lambda: detect(*given, **options), None)
)
""")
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


# Aligning over 50 faces never ends, and nor does the search of an image that is 1001 pixels wide.
ENDLESS_CROWDS = after_warm_up("""
import time
from facepin import Aligner, Detector
fit, detect = Aligner.fit, Detector.detect

def endless_fit(self, image, boxes=None, **options):
    time.sleep(600 * (boxes is not None and len(boxes) > 50))
    return fit(self, image, boxes, **options)

def endless_detect(self, image, **options):
    while image.shape[1] == 1001:
        options["check"]()
    return detect(self, image, **options)

Aligner.fit, Detector.detect = endless_fit, endless_detect
""")


def test_a_crowd_is_judged_again_and_makes_way_for_small_photos():
    """Each of these images is cheap enough for the medium lane, to judge by its header."""
    flags = ["--model", "face68-open", "--processes", 1, "--threads", 1, "--max-work-seconds", 2]
    flags += ["--max-work-bytes", "40MiB"]
    crowd, endless = crowd_photo(10, 10, 48), saved(Image.new("L", (1001, 1000)), "JPEG")
    with running_server(*flags, patch=ENDLESS_CROWDS) as server, ExitStack() as stack:
        stack.callback(server.process.kill)

        def wait_in_large_lane(image, depth):
            stack.enter_context(begin_post(server, "/align?effort=best", len(image), image))
            eventually(lambda: server.metric("facepin_queue_depth", lane="large") == depth)

        wait_in_large_lane(crowd, 1)
        wait_in_large_lane(endless, 2)  # It counts as a crowd of 1,000, which is 1.5 s of work.
        assert len(answer(server.client.post("/align", content=PHOTO))["faces"]) == 1
        refused = server.client.post("/align?effort=best", content=endless)
        assert "max_work_seconds" in problem(refused, 503, "overloaded")
        refused = server.client.post("/align/crop?size=300", content=crowd_photo(7, 7, 48))
        assert "max_work_bytes" in problem(refused, 413, "limit-exceeded")


def test_a_crowd_that_changes_lanes_is_answered_and_leaves_nothing_reserved(bundled):
    crowd = crowd_photo(10, 10, 48)
    alone = answer(bundled.client.post("/align", content=crowd))
    batch = answer(bundled.client.post("/align/batch", files=[("image", crowd)] * 3))
    assert len(alone["faces"]) > 90
    assert batch["results"] == [alone] * 3
    eventually(lambda: bundled.metric("facepin_queue_bytes") == 0)
    eventually(lambda: bundled.metric("facepin_queue_depth") == 0)


@on_linux
@pytest.mark.slow
def test_a_mix_of_costly_requests_fits_in_the_container():
    with container_server() as server:
        outcomes = run_clients(server, MIX, seconds=30)
        assert peak_bytes(server) < 1.5 * 2**30
    statuses = {kind: {each.status for each in found} for kind, found in outcomes.items()}
    assert statuses["small"] == {200}
    assert 200 in statuses["crowd"] & statuses["stream"]
    assert set.union(*statuses.values()) <= {200, 413, 503}

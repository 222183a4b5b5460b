"""The bounded queue, its two lanes, and shutting down."""

import asyncio
import signal
import threading
from pathlib import Path

import httpx
import pytest
from PIL import Image

from facepin.http.problems import OverloadedError
from facepin.http.workers import WorkQueue
from http_support import BOX_TEXT, PHOTO, answer, begin_post, problem, read_reply
from sample_images import saved
from servers import eventually, running_server

BOXED = f"/align?box={BOX_TEXT}"
MIB = 2**20


def begin_slow_batch(server, images):
    """Each image takes some tens of milliseconds."""
    files = [("image", saved(Image.new("L", (4000, 4000)), "PNG", compress_level=1))] * images
    request = httpx.Request("POST", server.url, files=files)
    body, kind = request.read(), request.headers["content-type"]
    connection = begin_post(server, f"/align/batch?box={BOX_TEXT}", len(body), body, kind)
    eventually(lambda: server.metric("facepin_queue_depth", lane="large") == 1)
    return connection


def test_a_full_queue_gives_503_while_probes_answer(strict):
    rejected = strict.metric("facepin_rejections_total", reason="overloaded")
    with (
        begin_post(strict, BOXED, 1_000_000, bytes(999_000)),
        begin_post(strict, BOXED, 1_000_000, bytes(999_000)),
        begin_post(strict, BOXED, 1_000_000, bytes(999_000)),
    ):
        eventually(lambda: strict.metric("facepin_queue_bytes") == 3 * 999_000)
        refused = strict.client.post(BOXED, content=PHOTO)
        assert strict.client.get("/readyz").status_code == 200
    assert "max_queue_bytes" in problem(refused, 503, "overloaded")
    assert refused.headers["retry-after"] == "1"
    assert strict.metric("facepin_rejections_total", reason="overloaded") == rejected + 1
    eventually(lambda: strict.metric("facepin_queue_bytes") == 0)
    assert answer(strict.client.post(BOXED, content=PHOTO))


def test_small_jobs_pass_large_ones_and_work_for_a_client_that_left_is_dropped(server):
    faces, gone = server.metric("facepin_faces_total"), {"route": "/align/batch", "status": "499"}
    with begin_slow_batch(server, 250):
        assert answer(server.client.post(BOXED, content=PHOTO))
        assert server.metric("facepin_queue_depth", lane="large") == 1
        assert server.metric("facepin_queue_bytes") > 4000 * 4000
    eventually(lambda: server.metric("facepin_requests_total", **gone) == 1)
    assert server.metric("facepin_faces_total") - faces < 250
    assert server.metric("facepin_queue_depth") == server.metric("facepin_queue_bytes") == 0


def test_the_queue_is_bounded_in_requests():
    async def fill():
        queue, release = WorkQueue(threads=1, max_depth=2, max_bytes=MIB), threading.Event()
        with queue.ticket(0) as first, queue.ticket(0) as second, queue.ticket(0) as third:
            calls = [first.run(release.wait), second.run(release.wait)]
            for refused in (lambda: third.run(int), lambda: queue.ticket(0)):
                with pytest.raises(OverloadedError, match="max_queue"):
                    refused()
            assert await third.run(int, large=True) == 0
            release.set()
            assert await asyncio.gather(*calls) == [True, True]
        assert queue.small.depth == queue.large.depth == 0

    asyncio.run(fill())


def test_large_requests_leave_room_for_small_ones():
    queue = WorkQueue(threads=1, max_depth=9, max_bytes=100 * MIB)
    huge, large, refused, small = (queue.ticket(0) for _ in range(4))
    huge.hold(900 * MIB)
    large.hold(25 * MIB)
    with pytest.raises(OverloadedError):
        refused.hold(9 * MIB)
    with pytest.raises(OverloadedError):
        queue.ticket(2 * MIB)
    small.hold(4 * MIB)
    assert queue.held == 79 * MIB


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="counts threads in /proc")
def test_no_library_starts_threads(bundled):
    for route in ("/align", BOXED, f"/align/crop?box={BOX_TEXT}&template=ffhq", "/align/preview"):
        bundled.client.post(route, content=PHOTO)
    bundled.client.get("/")
    threads = list(Path(f"/proc/{bundled.process.pid}/task").iterdir())
    event_loop_and_log = 2
    assert len(threads) == event_loop_and_log + 2 * bundled.metric("facepin_worker_threads")


def test_on_sigterm_readiness_fails_first_and_accepted_requests_finish(models):
    with (
        running_server("--model", models[0], "--threads", 1) as server,
        begin_post(server, BOXED, len(PHOTO), PHOTO[:100]) as uploading,
        begin_slow_batch(server, 12) as working,
    ):
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.client.get("/readyz").status_code == 503)
        assert answer(server.client.post(BOXED, content=PHOTO))

        def port_is_closed():
            try:
                server.connect().close()
            except ConnectionError:
                return True

        eventually(port_is_closed)
        uploading.sendall(PHOTO[100:])
        assert read_reply(uploading)[0] == 200
        assert len(read_reply(working)[1]["results"]) == 12
        assert server.process.wait(30) == 0
        server.logged(message="stopped")

"""WS /align/stream."""

import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from websockets import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect

from http_support import BOX, BOX_TEXT, KEY, PHOTO, PHOTO_BASE64, after_warm_up, begin_post
from sample_images import portrait, saved
from servers import eventually, running_server
from support import SAMPLE_PHOTO


def stream(server, query="", **options):
    url = f"ws://127.0.0.1:{server.port}/align/stream?{query}"
    return connect(url, proxy=None, max_queue=None, **options)


def exchange(socket, frame):
    socket.send(frame)
    return json.loads(socket.recv(timeout=30))


def test_a_face_is_followed_and_a_bad_frame_does_not_end_the_stream(bundled):
    moved = saved(Image.open(SAMPLE_PHOTO).rotate(0, translate=(6, 0)), "PNG", compress_level=1)
    with stream(bundled, f"box={BOX_TEXT}&include=pose") as socket:
        first = exchange(socket, PHOTO)
        bad = exchange(socket, b"no image")
        second = exchange(socket, moved)
    assert (bad["frame"], bad["error"]["code"]) == (1, "unsupported-image")
    [before], [after] = first["faces"], second["faces"]
    assert (second["frame"], second["dropped"], after["id"]) == (2, 0, before["id"])
    shift = np.mean(after["landmarks"], axis=0) - np.mean(before["landmarks"], axis=0)
    assert np.allclose(shift, (6, 0), atol=2)
    assert "yaw" in after["pose"]


def test_the_detector_starts_the_tracks(bundled):
    with stream(bundled) as socket:
        assert [face["id"] for face in exchange(socket, PHOTO)["faces"]] == [1]


def test_without_a_detector_boxes_can_come_with_a_frame(server):
    with stream(server, "min_score=0") as socket:
        assert "boxes" in exchange(socket, PHOTO)["error"]["detail"]
        assert "'size'" in exchange(socket, json.dumps({"size": 1}))["error"]["detail"]
        started, bad = (
            exchange(socket, json.dumps({"image": PHOTO_BASE64, "boxes": box}))
            for box in (BOX, [0.1, 0.1, 0.5, 0.5])
        )
        followed = exchange(socket, PHOTO)
    assert bad["error"]["code"] == "bad-box"
    assert len(started["faces"]) == len(followed["faces"]) == 1


def test_frames_that_come_too_fast_are_dropped_and_the_last_is_answered(server):
    slow_frame, count = saved(portrait().resize((2000, 2000), 0), "PNG", compress_level=1), 40
    with stream(server, f"box={BOX_TEXT}") as socket:
        for _ in range(count):
            socket.send(slow_frame)
        replies = [json.loads(socket.recv(timeout=30))]
        while replies[-1]["frame"] < count - 1:
            replies.append(json.loads(socket.recv(timeout=30)))
    assert replies[0]["frame"] == 0
    assert replies[-1]["dropped"] == count - len(replies) > 0
    eventually(lambda: server.metric("facepin_streams") == 0)
    eventually(lambda: server.metric("facepin_queue_bytes") == 0)


def test_a_frames_time_comes_back_with_its_answer(server):
    with stream(server, f"box={BOX_TEXT}") as socket:
        replies = [
            exchange(socket, json.dumps({"image": image, "time": time}))
            for image, time in ((PHOTO_BASE64, 0), ("?", 1798880400123.25), (PHOTO_BASE64, "noon"))
        ]
        replies.append(exchange(socket, PHOTO))
    assert [reply.get("time") for reply in replies] == [0, 1798880400123.25, None, None]
    assert ["error" in reply for reply in replies] == [False, True, True, False]


def test_a_timed_frame_does_not_push_out_one_with_boxes(server):
    slow = base64.b64encode(saved(Image.new("L", (4000, 4000)), "PNG")).decode()
    with stream(server, f"box={BOX_TEXT}") as socket:
        for number in range(6):
            boxes = {"boxes": [BOX]} if number == 2 else {}
            socket.send(json.dumps({"image": slow, "time": number, **boxes}))
        times = [json.loads(socket.recv(timeout=30))["time"]]
        while times[-1] < 5:
            times.append(json.loads(socket.recv(timeout=30))["time"])
    assert 2 in times


def test_a_lossless_stream_answers_every_frame_as_if_the_sender_had_waited(server):
    frames = [saved(portrait().rotate(number), "JPEG") for number in range(40)]
    query = "box=30,40,120,130&min_score=0"
    with stream(server, query) as socket:
        expected = [exchange(socket, frame) for frame in frames]
    with stream(server, f"{query}&lossless=true") as socket:
        for frame in frames:
            socket.send(frame)
        assert [json.loads(socket.recv(timeout=30)) for _ in frames] == expected


def test_a_lossless_stream_waits_for_room_in_the_queue(strict):
    with stream(strict, f"api_key={KEY}&box={BOX_TEXT}&lossless=true") as socket:
        with ExitStack() as uploads:
            for _ in range(3):
                uploads.enter_context(begin_post(strict, "/align", 1_000_000, bytes(999_000)))
            eventually(lambda: strict.metric("facepin_queue_bytes") == 3 * 999_000)
            socket.send(PHOTO)
            eventually(lambda: strict.metric("facepin_queue_bytes") == 3 * 999_000 + len(PHOTO))
        assert "faces" in json.loads(socket.recv(timeout=30))


def test_half_a_frame_is_counted_and_may_not_stall(strict):
    with stream(strict, f"api_key={KEY}") as socket:
        socket.socket.sendall(Frame(Opcode.BINARY, bytes(900_000)).serialize(mask=True)[:500_000])
        eventually(lambda: strict.metric("facepin_queue_bytes") > 499_000)
        with pytest.raises(ConnectionClosed, match="read_timeout"):
            socket.recv(timeout=30)
    eventually(lambda: strict.metric("facepin_queue_bytes") == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("lossless", [False, True])
def test_many_streams_of_large_frames_stay_within_the_queues_memory(models, lossless):
    frame, count = saved(Image.new("RGB", (1920, 1080)), "BMP"), 40
    flags = ["--model", models[0], "--processes", 1, "--threads", 1, "--max-queue-bytes", "32MiB"]
    with running_server(*flags) as server, ExitStack() as stack, ThreadPoolExecutor(count) as pool:

        def peak():
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024

        before, query = peak(), f"box={BOX_TEXT}" + "&lossless=true" * lossless
        sockets = [stack.enter_context(stream(server, query)) for _ in range(count)]
        replies = list(pool.map(exchange, sockets, [frame] * count))
        assert peak() - before < count * len(frame) / 2
        eventually(lambda: server.metric("facepin_queue_bytes") == 0)
    codes = {reply["error"]["code"] for reply in replies if "faces" not in reply}
    assert codes <= (set() if lossless else {"overloaded"})
    assert any("faces" in reply for reply in replies)


@pytest.mark.slow
def test_a_tracked_crowd_leaves_the_event_loop_free(models):
    """The second frame's work never ends here, so a probe can only be answered beside it."""
    patch = after_warm_up("""
import time, facepin.tracking.tracker as frames
locate = frames.FramePipeline.locate
frames.FramePipeline.locate = lambda self, job, *more: (
    time.sleep(600) if job.boxes is None else locate(self, job, *more)
)
""")
    boxes = [[x, y, x + 28, y + 28] for x in range(0, 480, 30) for y in range(0, 480, 30)][:250]
    with running_server("--model", models[0], "--detector", "none", patch=patch) as server:
        with stream(server, "min_score=0") as socket:
            first = exchange(socket, json.dumps({"image": PHOTO_BASE64, "boxes": boxes}))
            assert len(first["faces"]) > 200
            socket.send(PHOTO)
            eventually(lambda: server.metric("facepin_queue_depth", lane="large") == 1)
            assert server.client.get("/healthz").status_code == 200
        server.process.kill()


def test_a_bad_option_is_named_and_the_stream_closed(server):
    with stream(server, "model=face99") as socket:
        assert json.loads(socket.recv(timeout=30))["error"]["code"] == "unknown-model"
        with pytest.raises(ConnectionClosed, match="1008"):
            socket.recv(timeout=30)


def test_only_allowed_origins_may_open_a_stream(server, strict):
    for target, origin in ((server, server.url), (strict, "https://app.example")):
        with stream(target, f"api_key={KEY}&box={BOX_TEXT}", origin=origin) as socket:
            assert "faces" in exchange(socket, PHOTO)
        for foreign in ("https://other.example", "null", "http://127.0.0.1:1"):
            with pytest.raises(InvalidStatus, match="403"):
                stream(target, f"api_key={KEY}", origin=foreign).__enter__()


def test_streams_share_the_keys_and_limits(strict):
    earlier = len(strict.log)
    with pytest.raises(InvalidStatus, match="401"), stream(strict):
        pass
    with stream(strict, f"api_key={KEY}&box={BOX_TEXT}") as socket:
        assert (
            "max_pixels" in exchange(socket, saved(portrait(600, 600), "JPEG"))["error"]["detail"]
        )
        with stream(strict, f"api_key={KEY}") as second:
            assert "max_streams" in json.loads(second.recv(timeout=30))["error"]["detail"]
        with pytest.raises(ConnectionClosed):
            exchange(socket, bytes(2_000_001))
    strict.logged(route="/align/stream", status=101)
    assert [line for line in strict.log[earlier:] if line["level"] == "error"] == []

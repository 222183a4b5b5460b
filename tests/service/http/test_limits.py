"""Each limit refuses what is past it, and names itself."""

import http.client
import json
import socket
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from http_support import (
    BOX,
    BOX_TEXT,
    KEY,
    PHOTO,
    PHOTO_BASE64,
    answer,
    begin_post,
    problem,
    read_reply,
)
from sample_images import portrait, saved
from servers import eventually, running_server

BOXED = f"/align?box={BOX_TEXT}"
JSON_TYPE = {"content-type": "application/json"}
PAST = [
    ("max_body_bytes", BOXED, {"content": bytes(2_000_001)}),
    ("max_body_bytes", BOXED, {"content": iter([bytes(100_000)] * 30)}),
    ("max_pixels", BOXED, {"content": saved(portrait(600, 501), "JPEG")}),
    ("max_scans", "/align?box=9,9,99,99", {"content": saved(portrait(), "JPEG", progressive=True)}),
    ("max_boxes", "/align", {"json": {"image": PHOTO_BASE64, "boxes": [BOX] * 6}}),
    ("max_boxes", "/align", {"json": {"image": PHOTO_BASE64, "five_points": [[[1, 2]] * 5] * 6}}),
    ("max_boxes", "/align/batch?box=1,1,9,9&box=1,1,9,9", {"files": [("image", PHOTO)] * 3}),
    ("max_boxes", "/align", {"files": [("box", b"1")] * 99}),
    ("max_batch", "/align/batch", {"files": [("image", PHOTO)] * 4}),
    ("max_json_depth", "/align", {"json": {"boxes": [[[[1]]]]}}),
    ("max_json_depth", "/align", {"content": b"[" * 900, "headers": JSON_TYPE}),
    ("max_json_depth", "/align", {"files": {"image": PHOTO}, "data": {"boxes": "[[[[[1]]]]]"}}),
    ("max_json_values", "/align", {"json": {"boxes": [0] * 1001}}),
]


@pytest.mark.parametrize(("limit", "path", "sent"), PAST)
def test_past_a_limit(strict, limit, path, sent):
    assert limit in problem(strict.client.post(path, **sent), 413, "limit-exceeded")


def test_at_the_limits(strict):
    image = saved(portrait(600, 500), "JPEG").ljust(2_000_000, b"\0")
    reply = strict.client.post("/align", params={"boxes": json.dumps([BOX] * 5)}, content=image)
    assert len(answer(reply)["faces"]) == 5


def test_a_declared_size_is_refused_before_the_body_is_sent(strict):
    with begin_post(strict, BOXED, 10**12) as connection:
        assert read_reply(connection)[0] == 413


def test_a_client_that_asks_to_close_can_finish_sending_and_read_its_refusal(strict):
    """Python's urllib sends `Connection: close` and the whole body before it reads anything."""
    with closing(http.client.HTTPConnection("127.0.0.1", strict.port, timeout=20)) as client:
        client.request("POST", BOXED, bytes(30_000_000), {"Connection": "close", "X-API-Key": KEY})
        assert client.getresponse().status == 413


def test_clients_that_stall_are_cut_off(strict):
    with (
        strict.connect() as silent,
        strict.connect() as in_headers,
        begin_post(strict, BOXED, 10**12, b"x") as refused,
        begin_post(strict, BOXED, len(PHOTO), PHOTO[:100]) as in_body,
    ):
        in_headers.sendall(b"POST /align HTTP/1.1\r\n")
        assert read_reply(refused)[0] == 413
        refused.sendall(b"more")
        status, body = read_reply(in_body)
        assert (status, "read_timeout" in body["detail"]) == (408, True)
        assert [each.recv(1) for each in (silent, in_headers, refused, in_body)] == [b""] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files through /proc")
def test_a_client_that_does_not_take_its_answers_is_cut_off(strict):
    path, count = "/static/swagger/swagger-ui-bundle.js", 20
    with strict.connect() as connection:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode() * count)
        connection.recv(1)
        while_open = strict.metric("process_open_fds")
        eventually(lambda: strict.metric("process_open_fds") < while_open)


def ask_for_a_large_answer(server):
    """Ask for a 12 MB response, which overflows the socket buffers, with a small receive window."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**15)
    connection.settimeout(20)
    connection.connect(("127.0.0.1", server.port))
    noise = np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)
    body = saved(Image.fromarray(noise), "JPEG")
    head = f"POST /align/preview?box={BOX_TEXT}&format=png HTTP/1.1\r\nHost: test\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return connection, reply


@pytest.fixture(scope="module")
def impatient(models):
    flags = ["--processes", 1, "--read-timeout", 1.5, "--max-queue-bytes", "16MB"]
    with running_server("--model", models[0], *flags) as started:
        yield started


def test_an_answer_counts_until_it_has_been_read(impatient):
    connection, reply = ask_for_a_large_answer(impatient)
    with connection:
        assert impatient.metric("facepin_queue_bytes") > 5_000_000
        other, refused = ask_for_a_large_answer(impatient)
        other.close()
        assert (reply.status, refused.status) == (200, 503)
        reply.read()
        eventually(lambda: impatient.metric("facepin_queue_bytes") == 0)


def test_a_slow_but_steady_reader_gets_its_answer(impatient):
    connection, reply = ask_for_a_large_answer(impatient)
    with connection:
        for _ in range(30):  # Read a tenth of the response, over twice the read timeout.
            reply.read(2**15)
            time.sleep(0.1)
        assert b"IEND" in reply.read()[-12:]
    eventually(lambda: impatient.metric("facepin_queue_bytes") == 0)


def test_a_reader_that_has_stopped_is_cut_off_and_its_answer_freed(impatient):
    connection, reply = ask_for_a_large_answer(impatient)
    with connection:
        eventually(lambda: impatient.metric("facepin_queue_bytes") == 0)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def test_endless_headers_are_refused(server):
    with server.connect() as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 2**18)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_the_defaults_take_a_50_megapixel_photo(server):
    photo = saved(portrait().convert("L").resize((8192, 6144), 0), "JPEG")
    assert answer(server.client.post(BOXED, files={"image": photo}))["image"]["width"] == 8192

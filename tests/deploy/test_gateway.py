"""The real nginx, in front of two real service processes."""

import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from websockets.sync.client import connect

from http_support import BOX_TEXT, PHOTO, answer, problem
from servers import eventually
from stack import Gateway, free_port
from steady_load import steady_load

ALIGN = f"/align?box={BOX_TEXT}"
MIB = 2**20


def padded(size):
    """Decoders ignore what follows a JPEG's end."""
    return PHOTO.ljust(size, b"\0")


def logged(replicas, request_id):
    def lines():
        every = (line for replica in replicas for line in replica.server.log)
        return [line for line in every if line.get("request_id") == request_id]

    return eventually(lines)[0]


def test_both_replicas_serve_and_give_the_same_answer_as_without_it(gateway, replicas):
    def served():
        return [r.server.metric("facepin_requests_total", route="/align") for r in replicas]

    direct = answer(replicas[0].server.client.post(ALIGN, content=PHOTO))
    before = served()
    for _ in range(6):
        assert answer(gateway.client.post(ALIGN, content=PHOTO)) == direct
    assert all(now > then for now, then in zip(served(), before, strict=True))


@pytest.mark.parametrize(("sent", "kept"), [("order-17", True), ('a"b', False), ("", False)])
def test_client_replica_and_gateway_see_one_request_id(gateway, replicas, sent, kept):
    headers = {"X-Request-ID": sent, "X-Forwarded-For": "127.0.0.9"}
    response = gateway.client.post(ALIGN, content=PHOTO, headers=headers)
    (request_id,) = response.headers.get_list("X-Request-ID")
    assert (request_id == sent) == kept
    assert logged(replicas, request_id)["client"] == "127.0.0.1"
    eventually(lambda: f'"request_id":"{request_id}"' in gateway.output)


@pytest.mark.parametrize("path", ["/metrics", "/metrics/", "//metrics", "/%6detrics", "/metrics?a"])
def test_metrics_are_not_exposed(gateway, path):
    response = gateway.client.get(f"http://{gateway.address}{path}")
    assert "gateway" in problem(response, 404, "not-found")


def test_pages_and_the_services_errors_pass_through(gateway):
    assert gateway.client.get("/").headers["content-type"].startswith("text/html")
    problem(gateway.client.post(f"{ALIGN}&model=other", content=PHOTO), 404, "unknown-model")


def test_a_url_may_be_as_long_as_the_service_allows(gateway):
    response = gateway.client.post(ALIGN + "&box=178,74,270,172" * 3000, content=PHOTO)
    assert len(answer(response)["faces"]) == 3001


def test_no_upload_or_answer_goes_to_disk(gateway):
    def touched():
        return [(gateway.folder / name).stat().st_mtime_ns for name in ("body", "proxy")]

    before = touched()
    for body in (padded(999_999), padded(1_000_000), padded(8 * MIB), iter([padded(3 * MIB)])):
        answer(gateway.client.post(ALIGN, content=body))
    crop = f"/align/crop?box={BOX_TEXT}&size=2048"
    with gateway.client.stream("POST", crop, content=PHOTO) as response:
        answer(gateway.client.get("/healthz"))  # nginx spools only for a slow reader.
        assert len(response.read()) > MIB
    assert touched() == before


def test_its_body_limit_is_the_services(gateway):
    answer(gateway.client.post(ALIGN, content=padded(100 * MIB)))
    with closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:
        connection.request("POST", ALIGN, headers={"Content-Length": 100 * MIB + 1})
        refusal = json.load(connection.getresponse())
    assert (refusal["status"], refusal["code"]) == (413, "limit-exceeded")
    assert "gateway" in refusal["detail"]


def test_an_endless_chunked_body_is_refused(replicas):
    smaller = {"client_max_body_size 100m": "client_max_body_size 1m"}
    with Gateway([replicas[0].port], smaller).running() as gateway:
        response = gateway.client.post(ALIGN, content=iter([padded(2 * MIB)]))
        problem(response, 413, "limit-exceeded")


def test_video_streams_pass_through(gateway):
    with connect(f"ws://{gateway.address}/align/stream?box={BOX_TEXT}", proxy=None) as stream:
        for frame in range(2):
            stream.send(PHOTO)
            reply = json.loads(stream.recv(20))
            assert (reply["frame"], reply["image"]["width"]) == (frame, 512)


def test_a_client_over_its_rate_is_told_to_wait(replicas):
    slower = {"rate=1000r/s": "rate=1r/m", "burst=2000": "burst=3"}
    with Gateway([replicas[0].port], slower).running() as gateway:
        responses = [gateway.client.post(ALIGN, content=PHOTO) for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    problem(responses[-1], 429, "rate-limited")
    assert responses[-1].headers["Retry-After"] == "1"


@pytest.mark.parametrize("size", [len(PHOTO), 2 * MIB])
@pytest.mark.usefixtures("replicas")
def test_with_no_replica_it_says_so_and_logs_no_query(size):
    with Gateway([free_port()]).running() as gateway:
        response = gateway.client.post("/align?api_key=secret", content=padded(size))
        problem(response, 502, "no-replica")
        eventually(lambda: response.json()["request_id"] in gateway.output)
        assert "secret" not in gateway.output


def test_a_request_that_a_dying_replica_took_goes_to_another(replicas):
    with (
        socket.create_server(("127.0.0.1", 0)) as dying,
        ThreadPoolExecutor(1) as pool,
    ):

        def die_on_an_upload():
            while True:
                with dying.accept()[0] as connection:
                    if connection.recv(4) == b"POST":
                        return

        dying.settimeout(20)
        death = pool.submit(die_on_an_upload)
        with Gateway([dying.getsockname()[1], replicas[0].port]).running() as gateway:
            for _ in range(2):
                answer(gateway.client.post(ALIGN, content=PHOTO))
                if death.done():
                    break
            death.result()


def test_restarting_the_replicas_in_turn_loses_no_request(gateway, replicas):
    uploads = [(ALIGN, PHOTO)] * 6 + [(ALIGN, padded(2 * MIB))]
    with steady_load(gateway.port, uploads, rate=40) as outcomes:
        for replica in replicas:
            enough = len(outcomes) + 20
            eventually(lambda enough=enough: len(outcomes) > enough)
            assert replica.stop(signal.SIGTERM) == 0
            replica.start()
    assert {outcome.status for outcome in outcomes} == {200}

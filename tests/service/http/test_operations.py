"""Models and their terms, start-up, metrics, logs, keys, CORS and the path prefix."""

import json
import re
import shutil
import subprocess

import httpx
import pytest
from websockets.sync.client import connect

from facepin.detection.detector import BUNDLED_FILE
from facepin.errors import ModelError
from facepin.http import service
from facepin.http.server import listen
from facepin.http.settings import ServiceSettings
from facepin.http.telemetry import Log
from facepin.model.bundled import bundled_names, find_model
from http_support import BOX_TEXT, KEY, PHOTO, answer, problem
from sample_face import YUNET
from servers import SERVE, environment, eventually, running_server
from support import ROOT, needs_shared

BOXED = f"/align?box={BOX_TEXT}"


def test_models_and_the_log_state_each_models_terms(server):
    listing = answer(server.client.get("/models"))
    faces, wings = listing["models"]
    assert (listing["default"], listing["detector"]) == ("faces", False)
    assert (faces["licence"], faces["commercial_use"]) == ("Research only", False)
    assert (len(faces["point_names"]), faces["regions"]["chin"][-1]) == (68, 16)
    assert answer(server.client.get("/models/wings")) == wings
    assert problem(server.client.get("/models/face99"), 404, "unknown-model")
    assert server.logged(model="faces", licence="Research only")["level"] == "warning"
    assert server.logged(model="wings", licence="CC0")["level"] == "info"


def test_all_bundled_models_load_by_default(bundled):
    names = [model["name"] for model in answer(bundled.client.get("/models"))["models"]]
    assert names == bundled_names()


def test_by_default_the_open_model_and_the_bundled_detector_answer(bundled):
    listing = answer(bundled.client.get("/models"))
    assert (listing["default"], listing["detector"]) == ("face68-open", True)
    assert listing["detector_card"]["commercial_use"] is True
    assert bundled.logged(detector="face-detector")["level"] == "info"
    result = answer(bundled.client.post("/align", content=PHOTO))
    assert (result["model"], len(result["faces"])) == ("face68-open", 1)


def test_answers_cards_and_metrics_give_the_versions_of_the_model_and_detector(bundled):
    model, detector = (
        re.search(rb"sha256\W+(\w{12})", path.read_bytes())[1].decode()
        for path in (find_model("face68-open"), BUNDLED_FILE)
    )
    with connect(f"ws://127.0.0.1:{bundled.port}/align/stream", proxy=None) as video:
        video.send(PHOTO)
        detected = [json.loads(video.recv(timeout=60))]
    detected += answer(bundled.client.post("/align/batch", files={"image": PHOTO}))["results"]
    detected += [answer(bundled.client.post(to, content=PHOTO)) for to in ("/align", "/align/crop")]
    assert {(r["model_version"], r["detector_version"]) for r in detected} == {(model, detector)}
    boxed = answer(bundled.client.post(BOXED, content=PHOTO))
    assert (boxed["model_version"], "detector_version" in boxed) == (model, False)
    assert answer(bundled.client.get("/models/face68-open"))["version"] == model
    assert answer(bundled.client.get("/models"))["detector_card"]["version"] == detector
    assert bundled.metric("facepin_model_info", model="face68-open", model_version=model) == 1
    assert bundled.metric("facepin_detector_info", detector_version=detector) == 1


@needs_shared
def test_commercial_only_judges_the_detector():
    assert service.load_pipeline(ServiceSettings(commercial_only=True), Log()).detector
    with pytest.raises(ModelError, match=r"yunet.*rule out commercial use"):
        service.load_pipeline(ServiceSettings(commercial_only=True, detector=str(YUNET)), Log())


def test_commercial_only_leaves_out_the_other_models(models, monkeypatch):
    log = Log()
    monkeypatch.setattr(service, "bundled_names", lambda: models)
    assert list(service.load_pipeline(ServiceSettings(commercial_only=True), log).aligners) == [
        "wings"
    ]
    with pytest.raises(ModelError, match="rule out commercial use"):
        service.load_pipeline(ServiceSettings(commercial_only=True, model=[str(models[0])]), log)
    monkeypatch.setattr(service, "bundled_names", lambda: models[:1])
    with pytest.raises(ModelError, match="no bundled model that allows commercial use"):
        service.load_pipeline(ServiceSettings(commercial_only=True), log)


def test_a_model_that_does_not_load_stops_start_up(models, tmp_path):
    cut = tmp_path / "cut.facepin"
    cut.write_bytes(models[0].read_bytes()[:-99])
    command = [*SERVE, "--port", "0", "--model", cut]
    ended = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=180)
    assert ended.returncode == 1
    assert re.fullmatch(r"facepin: .*cut\.facepin.*truncated.*\n", ended.stderr)


LOG_COMPILATIONS = """
import logging
from numba.core.dispatcher import Dispatcher
compile = Dispatcher.compile
Dispatcher.compile = lambda *given: logging.getLogger().warning("compiling") or compile(*given)
"""


def test_no_request_compiles_a_kernel_or_loads_one_from_the_cache():
    with running_server("--processes", 1, patch=LOG_COMPILATIONS) as server:
        for model in answer(server.client.get("/models"))["models"]:
            query = f"model={model['name']}&include={','.join(model['includes'])}"
            # The second box holds no face, which makes the model try again.
            for more in ("", "&effort=best", f"&box={BOX_TEXT}&box=300,300,400,400"):
                answer(server.client.post(f"/align/crop?{query}{more}", content=PHOTO))
            with connect(f"ws://127.0.0.1:{server.port}/align/stream?{query}", proxy=None) as video:
                for _ in range(2):
                    video.send(PHOTO)
                    assert json.loads(video.recv(timeout=60))["faces"]
        server.client.post("/align/preview", content=PHOTO, headers={"X-Request-ID": "last"})
        assert server.logged(request_id="last")["status"] == 200
    messages = [line["message"] for line in server.log]
    assert "compiling" in messages
    assert "compiling" not in messages[messages.index("ready") :]


def test_a_misspelt_variable_is_reported(strict):
    assert strict.logged(message="FACEPIN_MAX_BOXS is not a setting; see facepin serve --help")


def test_metrics_count_requests_faces_stages_and_errors(server):
    counted = [
        ("requests_total", {"route": "/align", "status": "200"}, 1),
        ("request_duration_seconds_count", {"route": "/align", "status": "422"}, 1),
        ("request_duration_seconds_count", {"route": "/models/{name}", "status": "404"}, 1),
        ("stage_duration_seconds_count", {"stage": "align"}, 1),
        ("errors_total", {"cause": "no-detector"}, 1),
        ("faces_total", {"model": "faces"}, 2),
        ("face_score_count", {"model": "faces"}, 2),
        ("image_pixels_sum", {}, 512 * 512),
    ]
    before = [server.metric(f"facepin_{name}", **labels) for name, labels, _ in counted]
    server.client.post(f"{BOXED}&box={BOX_TEXT}", content=PHOTO)
    server.client.post("/align", content=PHOTO)
    server.client.get("/models/made-up")
    assert problem(server.client.get("/made-up"), 404, "not-found")
    for (name, labels, rise), start in zip(counted, before, strict=True):
        assert server.metric(f"facepin_{name}", **labels) == start + rise, name
    assert server.metric("facepin_model_info", model="faces", commercial_use="false") == 1
    text = server.client.get("/metrics").text
    assert "made-up" not in text
    assert 'facepin_stage_duration_seconds_bucket{le="0.0002",stage="decode"}' in text
    page = (ROOT / "docs/operations.md").read_text()
    assert [n for n in re.findall(r"# TYPE (facepin_\w+)", text) if f"`{n}`" not in page] == []


def test_any_process_reports_the_work_of_all(server):
    def faces_seen():
        # A new connection each time, which any process may take.
        server.client.get("/healthz", headers={"Connection": "close"})
        return server.metric("facepin_faces_total")

    before = faces_seen()
    for _ in range(20):
        answer(server.client.post(BOXED, content=PHOTO, headers={"Connection": "close"}))
    eventually(lambda: faces_seen() == before + 20)
    assert {faces_seen() for _ in range(10)} == {before + 20}


def test_one_process_and_several_have_the_same_metrics(server, strict):
    def names(target):
        target.client.post(BOXED, content=PHOTO)
        target.client.post("/align")
        return set(re.findall(r"^facepin_\w+", target.client.get("/metrics").text, re.MULTILINE))

    assert names(server) == names(strict)


def test_a_port_in_use_is_not_shared_unawares(server):
    with pytest.raises(OSError, match="in use"):
        listen("127.0.0.1", server.port, count=2)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_prometheus_finds_no_fault_in_the_metrics(server):
    text = server.client.get("/metrics").content
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_a_request_has_an_id_timings_and_a_log_line(server):
    reply = server.client.post(BOXED, content=PHOTO, headers={"X-Request-ID": "gateway-7"})
    assert reply.headers["x-request-id"] == "gateway-7"
    stages = re.findall(r"(\w+);dur=[\d.]+", reply.headers["server-timing"])
    assert stages == ["read", "queue", "parse", "decode", "align", "encode", "total"]
    line = server.logged(request_id="gateway-7")
    assert (line["route"], line["status"], line["faces"]) == ("/align", 200, 1)

    reply = server.client.post("/align", content=PHOTO, headers={"X-Request-ID": '"<b>'})
    assert re.fullmatch("[0-9a-f]{32}", reply.headers["x-request-id"])
    assert server.logged(request_id=reply.json()["request_id"])["error"] == "no-detector"


TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def test_the_log_has_the_trace_id_of_a_valid_traceparent(server):
    def logged(traceparent):
        reply = server.client.get("/models", headers={"traceparent": traceparent})
        return server.logged(request_id=reply.headers["x-request-id"]).get("trace_id")

    assert logged(f"00-{TRACE_ID}-{PARENT_ID}-01") == TRACE_ID
    assert logged(f"01-{TRACE_ID}-{PARENT_ID}-01-a-future-field") == TRACE_ID
    for invalid in (
        f"00-{TRACE_ID}-{PARENT_ID}-01-more",
        f"ff-{TRACE_ID}-{PARENT_ID}-01",
        f"00-{'0' * 32}-{PARENT_ID}-01",
        f"00-{TRACE_ID}-{'0' * 16}-01",
        f"00-{TRACE_ID.upper()}-{PARENT_ID}-01",
    ):
        assert logged(invalid) is None


def test_keys_guard_the_work_but_not_the_probes(strict):
    with httpx.Client(base_url=strict.url, trust_env=False) as client:
        for headers in ({}, {"X-API-Key": KEY[:-1]}, {"X-API-Key": b"\xff"}):
            assert problem(client.post(BOXED, content=PHOTO, headers=headers), 401, "bad-api-key")
        for path in ("/models", "/%6dodels", f"/models?api_key={KEY}"):
            assert client.get(path).status_code == 401
        assert answer(client.get("/models", headers={"Authorization": f"bearer {KEY}"}))
        for path in ("/healthz", "/readyz", "/metrics", "/", "/docs"):
            assert client.get(path).status_code == 200
    assert KEY not in str(strict.log)


def test_the_log_says_whether_keys_are_on(server, strict):
    assert server.logged(api_keys=0)["message"].startswith("API keys are off")
    assert strict.logged(api_keys=2)["message"] == "API keys are on"


def test_cors_is_off_unless_configured(server, strict):
    def allowed(target, origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST", "X-API-Key": ""}
        headers["Access-Control-Request-Headers"] = "content-type, x-api-key"
        reply = target.client.options("/align", headers=headers)
        return reply.headers.get("access-control-allow-origin") == origin

    assert allowed(strict, "https://app.example")
    assert not allowed(strict, "https://other.example")
    assert not allowed(server, "https://app.example")
    refused = strict.client.post("/align", headers={"Origin": "https://app.example"})
    assert "Server-Timing" in refused.headers["access-control-expose-headers"]
    assert refused.headers["timing-allow-origin"] == "https://app.example"


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_pages_link_only_to_their_own_files_and_work_under_a_prefix(strict, page):
    links = re.findall(r'(?:src|href)="([^"#]+)"', strict.client.get(page).text)
    assert len(links) >= 3
    for link in links:
        assert not re.match(r"/|\w+:", link)
        assert strict.client.get(link).status_code == 200
    assert strict.client.get("/sample.jpg").content == PHOTO
    assert answer(strict.client.get("/openapi.json"))["servers"] == [{"url": "/faces"}]

"""Responses match the OpenAPI document, and no input gives a 500."""

import importlib
import io
import itertools
import json
import random
import subprocess
import sys

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from facepin.aligner import Aligner
from facepin.errors import ModelError
from facepin.http.routes.pictures import CropOptions
from http_support import BOX, BOX_TEXT, PHOTO, PHOTO_BASE64, answer
from sample_images import portrait, saved

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
ROUTES = ["/align", "/align/batch", "/align/crop", "/align/preview"]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_dict(answer(server.client.get("/openapi.json")))


@pytest.mark.parametrize(
    ("path", "mode"),
    [*itertools.product(ROUTES, GenerationMode), ("/models/{name}", GenerationMode.POSITIVE)],
)
def test_requests_made_from_the_schema(server, schema, path, mode):
    @seeded(12)
    @given(schema[path]["POST" if path in ROUTES else "GET"].as_strategy(mode))
    def send(case):
        case.call_and_validate(base_url=server.url, checks=CHECKS)

    send()


NUMBERS = st.floats() | st.integers() | st.integers(-50, 600)
ANYTHING = st.recursive(
    NUMBERS | st.none() | st.booleans() | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)
POINT = st.tuples(NUMBERS, NUMBERS)
PLACES = st.one_of(
    st.fixed_dictionaries({"boxes": st.lists(st.tuples(*[NUMBERS] * 4), max_size=2)}),
    st.fixed_dictionaries({"five_points": st.tuples(*[POINT] * 5)}),
    st.fixed_dictionaries({"previous": st.tuples(POINT, POINT).map(lambda two: two * 34)}),
    st.tuples(st.floats(1e-9, 1e9), st.floats(2, 1e9)).map(lambda far: {"boxes": (0, 0, *far)}),
)


def test_odd_options_with_a_real_image(server):
    """Requests generated from the schema have no valid image, so they never get this far."""

    @seeded(150)
    @given(
        st.sampled_from(ROUTES),
        PLACES,
        st.dictionaries(st.sampled_from(list(CropOptions.model_fields)), ANYTHING, max_size=1),
    )
    def send(route, places, odd):
        options = (
            {"image": PHOTO_BASE64, "include": "pose,eyes,regions,point_scores"} | places | odd
        )
        body = json.dumps({"images": [options]} if "batch" in route else options)
        reply = server.client.post(
            route, content=body, headers={"content-type": "application/json"}
        )
        assert reply.status_code < 500

    send()


def test_real_answers_match_the_schema(server, schema):
    options = {"image": PHOTO_BASE64, "boxes": [BOX]}
    options["include"] = ["pose", "eyes", "regions", "five_points", "point_scores"]
    for route in ROUTES:
        body = {"images": [options, {"image": ""}]} if "batch" in route else options
        case = schema[route]["POST"].Case(body=body, media_type="application/json")
        assert case.call_and_validate(base_url=server.url, checks=CHECKS).status_code == 200
    for route in ("/models", "/healthz", "/readyz", "/metrics"):
        case = schema[route]["GET"].Case()
        assert case.call_and_validate(base_url=server.url, checks=CHECKS).status_code == 200


def mutations(content, count):
    rng = random.Random(len(content))
    for _ in range(count):
        mutant = bytearray(content)
        for _ in range(rng.randint(1, 4)):
            # Mostly near the start, where the headers are.
            mutant[int(len(content) ** rng.random()) - 1] = rng.choice([0, 255, rng.randrange(256)])
        yield bytes(mutant[: rng.choice([None, None, rng.randrange(len(content))])])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_mutated_images(strict, kind):
    statuses = {
        strict.client.post("/align?box=4,4,30,30", content=mutant).status_code
        for mutant in mutations(saved(portrait(48, 64), kind, orientation=6), 40)
    }
    assert 422 in statuses
    assert statuses <= {200, 413, 415, 422}


def test_mutated_model_files(models, tmp_path):
    original, path = models[0].read_bytes(), tmp_path / "mutant.facepin"
    for mutant in set(mutations(original, 100)) - {original}:
        path.write_bytes(mutant)
        with pytest.raises(ModelError):
            Aligner(path)


def test_a_generated_client_sends_each_form_and_reads_a_preview(server, tmp_path, monkeypatch):
    (tmp_path / "api.json").write_bytes(server.client.get("/openapi.json").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    generate = "generate --path api.json --config config.json --meta none"
    command = [sys.executable, "-m", "openapi_python_client", *generate.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    package, shapes, types = (
        importlib.import_module(f"facepin_client{name}") for name in ("", ".models", ".types")
    )
    align, align_batch, align_preview = (
        importlib.import_module(f"facepin_client.api.align.{name}")
        for name in ("align", "align_batch", "align_preview")
    )

    def file():
        return types.File(io.BytesIO(PHOTO), "photo.jpg")

    expected = answer(server.client.post(f"/align?box={BOX_TEXT}", content=PHOTO))
    as_json = shapes.AlignJson(PHOTO_BASE64, boxes=[BOX], effort=shapes.Effort.AUTO)
    with package.Client(server.url) as client:
        answers = [
            align.sync(client=client, body=file(), box=[BOX_TEXT]),
            align.sync(client=client, body=shapes.AlignForm(file(), boxes=json.dumps([BOX]))),
            align.sync(client=client, body=as_json),
            *align_batch.sync(client=client, body=shapes.BatchJson([as_json])).results,
        ]
        refusal = align.sync(client=client, body=file())
        preview = align_preview.sync(client=client, body=file(), box=[BOX_TEXT])
    assert Image.open(preview.payload).format == "JPEG"
    for enum in ("Effort", "BoxFormat", "BoxUnits", "Include"):
        assert [name for name in shapes.__all__ if enum in name] == [enum]
    assert [each.to_dict() for each in answers] == [expected] * 4
    assert refusal.code == "no-detector"

"""Runs the examples of the README and the docs, and follows their links."""

import json
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

import facepin
from servers import environment, running_server
from support import ROOT, SAMPLE_BOX, SAMPLE_PHOTO, SHARED, needs_shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)\n```", text, re.DOTALL)


def on(server, example):
    return re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", example)


def shell(script):
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    env = environment({"no_proxy": "127.0.0.1"})
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


@pytest.fixture(autouse=True)
def folder_with_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "service").symlink_to(ROOT / "service")
    # The bytes decide the format, not the name.
    for name in ("photo.jpg", "photo.heic", "face.jpg"):
        shutil.copy(SAMPLE_PHOTO, name)


@needs_curl
def test_the_readmes_request(server):
    (request,) = (block for block in blocks("README.md", "sh") if block.startswith("curl"))
    (face,) = json.loads(shell(on(server, request)))["faces"]
    (expected,) = facepin.Aligner().align(facepin.read_image(SAMPLE_PHOTO).pixels, SAMPLE_BOX)
    assert abs(expected.landmarks - face["landmarks"]).max() < 0.01


@needs_curl
def test_the_http_references_examples(server, capsys):
    printed = shell(on(server, blocks("docs/api.md", "sh")[0]))
    assert printed.count('"landmarks"') == 3
    exec(on(server, blocks("docs/api.md", "python")[0]), {})
    assert len(capsys.readouterr().out.splitlines()) == 3


@pytest.mark.parametrize(
    "page",
    [
        *("python", "crops-and-pose", "from-dlib", "images"),
        *(pytest.param(page, marks=needs_shared) for page in ("detection", "video")),
    ],
)
def test_the_python_examples(page):
    image, aligner = facepin.read_image(SAMPLE_PHOTO, colour=True).pixels, facepin.Aligner()
    x1, y1, x2, y2 = SAMPLE_BOX
    rectangle = SimpleNamespace(
        left=lambda: x1, top=lambda: y1, right=lambda: x2, bottom=lambda: y2
    )
    landmarks = aligner.fit(image, SAMPLE_BOX).landmarks
    taken_as_given = {
        "image": image,
        "data": SAMPLE_PHOTO.read_bytes(),
        "frames": [image] * 2,
        "aligner": aligner,
        "boxes": [SAMPLE_BOX],
        "rectangles": [rectangle],
        "locations": [(y1, x2, y2, x1)],
        "landmarks": landmarks[0],
        "crop": facepin.crop_faces(image, landmarks)[0],
    }
    detector = str(SHARED / "models/face_detection_yunet_2023mar.onnx")
    examples = blocks(f"docs/{page}.md", "python")
    assert examples
    for example in examples:
        exec(example.replace('"yunet"', repr(detector)), taken_as_given)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]

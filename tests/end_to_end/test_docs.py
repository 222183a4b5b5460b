"""Runs the examples of the README and the docs, and holds their links and names to the code."""

import json
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import facepin
from facepin.cli import main
from facepin.derived.eyes import SHUT_BELOW
from facepin.derived.quality import SUGGESTED_LEAST, SUGGESTED_MOST
from facepin_trainer.cli import main as trainer_main
from facepin_trainer.training.presets import PRESETS, settings_for
from manual import blocks, needs, on, shell, write_video
from servers import running_server
from support import ROOT, SAMPLE_PHOTO

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [
    *MANUAL,
    *(ROOT / f"{name}.md" for name in ("CHANGELOG", "CONTRIBUTING", "SECURITY")),
    *ROOT.glob("examples/*/README.md"),
]


@pytest.fixture(scope="module")
def server():
    with running_server("--processes", 1) as running:
        yield running


@pytest.fixture(autouse=True)
def folder_with_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("service").symlink_to(ROOT / "service")
    shutil.copy(SAMPLE_PHOTO, "photo.jpg")


def run_commands(block):
    for line in block.splitlines():
        program, *arguments = shlex.split(line)
        assert {"facepin": main, "facepin-trainer": trainer_main}[program](arguments) == 0, line


def run_python(page, change=str):
    names = {}
    assert blocks(page, "python")
    for example in blocks(page, "python"):
        exec(change(example), names)
    return names


@needs("curl")
def test_the_readmes_request(server):
    (request,) = (block for block in blocks("README.md", "sh") if block.startswith("curl"))
    (face,) = json.loads(shell(on(server, request)).stdout)["faces"]
    (expected,) = facepin.find_faces(SAMPLE_PHOTO)
    assert abs(expected.landmarks - face["landmarks"]).max() < 0.01


@needs("curl")
def test_the_http_examples(server, capsys):
    printed = shell(on(server, "\n".join(blocks("docs/http-api.md", "sh")))).stdout
    assert printed.count('"landmarks"') == 5 and '"error"' not in printed
    assert facepin.read_image("crop.png").width == 112
    run_python("docs/http-api.md", lambda example: on(server, example))
    assert capsys.readouterr().out.count("[(1, {'left'") == 3


@pytest.mark.parametrize("page", ["python", "images", "migrating"])
def test_the_python_examples(page):
    run_python(f"docs/{page}.md")


def test_the_export_examples():
    run_commands(blocks("docs/exporting.md", "sh")[0])
    (expected,) = facepin.find_faces("photo.jpg")
    assert abs(run_python("docs/exporting.md")["landmarks"][0] - expected.landmarks).mean() < 2


def test_the_command_line_examples():
    Path("photos/trip").mkdir(parents=True)
    for name in ("alice.jpg", "trip/group.png", "trip/beach.jpg"):
        shutil.copy(SAMPLE_PHOTO, f"photos/{name}")
    Path("boxes.csv").write_text(blocks("docs/cli.md", "csv")[0])
    write_video("talk.mp4", [facepin.read_image(SAMPLE_PHOTO, colour=True).pixels] * 3)
    align, track, _ = blocks("docs/cli.md", "sh")
    run_commands(f"{align}\n{track}")
    for name in ("points.jpg", "crops/alice.face1.png", "labels/trip/group_2.pts", "annotated.mp4"):
        assert Path(name).stat().st_size
    assert len(Path("talk.csv").read_text().splitlines()) == 4


def test_the_table_of_presets():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \|.*\| (\d+) \| (\d+) \| (\d+) \|$", text, re.MULTILINE)
    real = {name: settings_for(name, None, {}) for name in PRESETS}
    assert {name: tuple(map(int, values)) for name, *values in rows} == {
        name: (settings.stages, settings.trees, settings.depth) for name, settings in real.items()
    }


def test_the_suggested_thresholds():
    text = " ".join((ROOT / "docs/python.md").read_text("utf-8").split())
    assert f"An eye under {SHUT_BELOW} is" in text
    for bound, limits in (("least", SUGGESTED_LEAST), ("most", SUGGESTED_MOST)):
        rows = re.findall(rf"\| `(\w+)` \|[^|]*\| At {bound} ([\d.]+) \|", text)
        numbers = {name: limit for name, limit in limits.items() if limit is not False}
        assert {name: float(limit) for name, limit in rows} == numbers


def test_every_flag_in_the_manual_exists(capsys):
    def help_of(program, *command):
        with suppress(SystemExit):
            program([*command, "--help"])
        return capsys.readouterr().out

    helps = [
        help_of(program, command)
        for program in (main, trainer_main)
        for command in re.findall(r"^    ([a-z-]+)", help_of(program), re.MULTILINE)
    ]
    known = set(re.findall(r"--[a-z-]+", " ".join(helps)))
    of_other_programs = {"--build", "--build-arg", "--target"}
    of_other_programs |= {"--collect-data", "--compile-bytecode"}
    for page in MANUAL:
        if page.name != "benchmarks.md":
            named = set(re.findall(r"`(--[a-z-]+)", page.read_text("utf-8")))
            assert named - known - of_other_programs == set(), page.name


def assert_exists(target, anchor):
    assert target.exists(), target
    if anchor:
        prose = re.sub(r"```.*?```", "", target.read_text("utf-8"), flags=re.DOTALL)
        headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert_exists(page.parent / path if path else page, anchor)


def test_pages_that_the_code_names_exist():
    files = [ROOT / "Dockerfile", ROOT / "docker-compose.yml"]
    for folder in ("service", "trainer", "deploy", "benchmarks", "harness", "tests"):
        for suffix in ("py", "yml", "yaml", "json", "conf", "toml", "html"):
            files += (ROOT / folder).rglob(f"*.{suffix}")
    for file in files:
        for path, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text("utf-8")):
            assert_exists(ROOT / path, anchor)


def test_every_page_and_picture_is_linked():
    text = "".join(page.read_text("utf-8") for page in MANUAL)
    names = [file.name for file in (*MANUAL[1:], *(ROOT / "docs/images").iterdir())]
    assert [name for name in names if f"{name})" not in text] == []

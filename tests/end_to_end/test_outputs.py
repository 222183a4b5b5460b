"""Walks every output of every command of both programs, and checks that none can lose a file.

Each flag that takes a value must be listed here as an output or as something else. So a new
command or flag fails `test_every_flag_is_classified` until someone has decided which it is.
"""

import os
import shutil
from argparse import ArgumentParser
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

import facepin.cli
import facepin_trainer.cli
import label_files
from facepin.io.guard import Guard
from facepin.model.file import write_model
from random_models import random_model
from support import ROOT
from toy_data import draw_leaves

PROGRAMS = (facepin.cli, facepin_trainer.cli)
COMMANDS = {name: program for program in PROGRAMS for name in program.COMMANDS}


class Output(NamedTuple):
    command: str
    """The command's name, and arguments that are enough for it to reach its outputs."""
    flag: str
    path: str
    inside: str | None = None
    """For a folder, a file in it that the run would write, or that must stop the run. It is ""
    if the run only adds files under names of its own."""
    locks: str | None = "itself"
    """Whether a run locks the output "itself", or the file "inside". None if runs may share the
    output, as they check each picture, or lock each step, when they reach it."""


ALIGN = "align data/leaf0.jpg --model m.facepin --box 20,30,300,220"
TRACK = "track clip.avi --model m.facepin --box 5,5,50,40 --detector none"
BULK = "bulk data --model m.facepin"
DETECTOR = "train-detector --crops data --scenes data --config detector.toml --backbone b"
REBUILD = "rebuild data head.safetensors"
OUTPUTS = [
    Output(ALIGN, "--out", "mine.jsonl"),
    Output(ALIGN, "--out", "mine.csv"),
    Output(f"{ALIGN} --format pts", "--out", "mine", "leaf0.pts"),
    Output(ALIGN, "--draw", "mine", "leaf0.landmarks.jpg", locks=None),
    Output(ALIGN, "--draw", "mine.jpg", locks=None),
    Output(ALIGN, "--crops", "mine", "leaf0.face1.png", locks=None),
    Output(TRACK, "--out", "mine.jsonl"),
    Output(TRACK, "--draw", "mine.avi"),
    Output(BULK, "--out", "mine", "notes.parquet"),
    Output(f"{BULK} --out results", "--crops", "mine", ""),
    Output("train data", "--out", "mine.facepin"),
    Output("evaluate m.facepin data", "--report", "mine.html"),
    Output("check data", "--sheet", "mine.jpg"),
    Output("convert data", "--out", "mine.json"),
    Output("convert data", "--out", "mine", "leaf0.pts"),
    Output("predict m.facepin data --boxes whole-image", "--out", "mine.tps"),
    Output("predict m.facepin data --boxes whole-image", "--out", "mine", "leaf0.pts"),
    Output("import m.facepin", "--out", "mine.facepin"),
    Output("export m.facepin", "--out", "mine.onnx"),
    Output("label data --teacher m.facepin --cropped", "--out", "mine", "leaf0.pts"),
    Output("synthesise data --scenes data --hands data", "--out", "mine", ""),
    Output(f"{DETECTOR} --work work", "--out", "mine.facepin"),
    Output(f"{DETECTOR} --out new.facepin", "--work", "mine", ""),
    Output("fit-head m.facepin", "--out", "mine.safetensors"),
    Output(f"{REBUILD} --work work", "--out", "mine", "head.safetensors", locks="inside"),
    Output(f"{REBUILD} --out built", "--work", "mine", "", locks=None),
]
EXTRAS = {"bulk": "ray", "train-detector": "torch"}
NOT_OUTPUTS = """
    --address --apart-from --attribution --box --box-format --box-units --boxes --compare --config
    --credit --curve-points --detector --effort --emphasise --extra-data --hair --hands --images
    --include --label --licence --mediapipe-python --model --normaliser --points --portraits --reuse
    --scenes --size --start-from --teacher --template --test --training-data
    --backbone --studio train-detector:--crops
"""


def parser_of(name):
    program, parser = COMMANDS[name], ArgumentParser()
    import_module(f"{program.__name__}.{program.COMMANDS[name][0]}").add_arguments(parser)
    return parser


def may_take_a_path(action):
    is_number = action.type in (int, float) or getattr(action.type, "__name__", "") == "positive"
    # `train` makes a flag, shown as X, of each of its settings. None of those is a path.
    return action.nargs != 0 and not (is_number or action.choices or action.metavar == "X")


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "serve"])
def test_every_flag_is_classified(name):
    """`serve` is left out, since it only answers requests and logs to a stream."""
    actions = [each for each in parser_of(name)._actions if may_take_a_path(each)]
    flags = {each.option_strings[0] for each in actions if each.option_strings}
    flags -= {flag.removeprefix(f"{name}:") for flag in NOT_OUTPUTS.split()}
    assert flags == {each.flag for each in OUTPUTS if each.command.split()[0] == name}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    label_files.tps(folder / "data", draw_leaves(folder / "data", 2))
    write_model(random_model(), folder / "m.facepin")
    shutil.copy(ROOT / "trainer/recipes/face-detector.toml", folder / "detector.toml")
    clip = cv2.VideoWriter(str(folder / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    clip.write(np.zeros((48, 64, 3), np.uint8))
    clip.release()
    return folder


@pytest.fixture(autouse=True)
def in_a_copy_of_the_inputs(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def each_of(outputs):
    ids = [f"{each.command.split()[0]} {each.flag} {each.path}" for each in outputs]
    return pytest.mark.parametrize("output", outputs, ids=ids)


def refusal(capsys, output, *more):
    """Runs the command, which must fail and change no file, and returns what it says."""

    def files():
        return {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}

    if not find_spec(package := EXTRAS.get(output.command.split()[0], "facepin")):
        pytest.skip(f"could not import {package!r}")
    before, arguments = files(), [*output.command.split(), output.flag, output.path, *more]
    status = COMMANDS[arguments[0]].main(arguments)
    assert status == 1 and before.items() <= files().items()
    return "".join(capsys.readouterr())


@each_of(OUTPUTS)
def test_a_file_of_the_users_is_not_replaced(output, capsys):
    path = Path(output.path, output.inside or "")
    path.parent.mkdir(exist_ok=True)
    path.write_text("weeks of work\n")
    assert output.path in refusal(capsys, output)


@each_of([each for each in OUTPUTS if each.locks])
def test_two_runs_cannot_write_the_same_output(output, capsys):
    is_folder = output.inside is not None and output.locks == "itself"
    path = Path(output.path) if output.locks == "itself" else Path(output.path, output.inside)
    with Guard() as first_run:
        first_run.claim(path, folder=is_folder)
        assert "another run is writing" in refusal(capsys, output)


@each_of([each for each in OUTPUTS if each.inside is None])
def test_an_input_is_not_replaced_even_with_overwrite(output, capsys):
    words = output.command.split()
    named = next((word for word in words if Path(word).is_file()), "data/leaf1.jpg")
    os.link(named, output.path)
    assert "would replace an input" in refusal(capsys, output, "--overwrite")


@pytest.mark.parametrize(
    "command",
    [
        "check data --sheet out.jpg",
        "check data --sheet out.png",
        "evaluate eight.facepin data --report out.html",
        "export eight.facepin --out out.onnx",
    ],
)
def test_a_command_replaces_its_own_earlier_output(command):
    write_model(random_model(8), Path("eight.facepin"))
    assert [facepin_trainer.cli.main(command.split()) for _ in range(2)] == [0, 0]


def test_an_import_does_not_replace_a_trained_model(capsys):
    assert "--overwrite" in refusal(capsys, Output("import clip.avi", "--out", "m.facepin"))


@pytest.mark.parametrize("name", ["data/a.json", "data/more/a.tps", "data/points"])
def test_convert_leaves_its_source_folder_readable(capsys, name):
    assert "outside that folder" in refusal(capsys, Output("convert data", "--out", name))
    assert [each.name for each in Path("data").iterdir() if each.suffix != ".jpg"] == ["labels.tps"]

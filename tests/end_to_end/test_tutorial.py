"""Runs the commands of docs/tutorial.md as they stand, but for the service's port."""

import json
import shlex
import shutil

from numpy.testing import assert_allclose

from facepin.http.settings import ServiceSettings
from facepin.model.file import read_model
from facepin_trainer.datasets import read_dataset
from manual import blocks, needs, shell
from servers import running_server
from support import ROOT

TUTORIAL = "docs/tutorial.md"


def run(command):
    return shell(command).stdout


@needs("curl")
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs", "docs")
    draw, check, train, evaluate, predict, serve, post, fine_tune = blocks(TUTORIAL, "sh")

    run(draw)
    assert run(check).startswith(blocks(TUTORIAL, "text")[0])
    assert (tmp_path / "leaves/sheet.jpg").stat().st_size
    run(train)
    (result,) = json.loads(run(f"{evaluate} --json"))["models"]
    # The mean shape alone is off by about 7 %.
    assert result["errors"]["diagonal"]["mean_percent"] < 1.5
    assert "Worst cases" in (tmp_path / "leaves/report.html").read_text(encoding="utf-8")
    run(predict)
    predicted = read_dataset([tmp_path / "leaves/new.tps"]).samples
    assert len(predicted) == 100 and predicted[0].scale == 0.025

    program, command, *flags = shlex.split(serve)
    usual_url = f"http://127.0.0.1:{ServiceSettings.model_fields['port'].default}"
    assert (program, command) == ("facepin", "serve") and usual_url in post
    with running_server(*flags) as server:
        (face,) = json.loads(run(post.replace(usual_url, server.url)))["faces"]
    assert_allclose(face["landmarks"], predicted[0].points, atol=0.02)

    run(fine_tune)
    card = read_model(tmp_path / "leaves/notches.facepin").card
    assert len(card.point_names) == 7 and card.errors["validation"]["diagonal %"] < 1.5

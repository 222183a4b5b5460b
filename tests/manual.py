"""Running the manual's examples as a reader would."""

import os
import re
import shutil
import subprocess
import sysconfig

import cv2
import pytest

from servers import environment
from support import ROOT


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program} on PATH")


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)\n```", text, re.DOTALL)


def on(server, example):
    """The example, with the test's server in place of the usual address."""
    return re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", example)


def shell(script, status=0):
    """Runs a bash script with this environment activated, and checks its exit status."""
    if os.name == "nt":
        pytest.skip("the manual's commands need a POSIX shell")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    env = environment({"PATH": path, "no_proxy": "127.0.0.1"})
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status, f"{script}\n{done.stdout}\n{done.stderr}"
    return done


def write_video(path, frames, rate=10):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()

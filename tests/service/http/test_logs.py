"""Logging never blocks a request, and recovers from a full disk or a slow reader."""

import json
import os
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from facepin.http.telemetry import Log
from servers import eventually


def test_a_failed_write_loses_nothing_and_logging_goes_on(monkeypatch, capfd):
    write, log = os.write, Log()
    full_disk = Mock(side_effect=OSError("No space left on device"))
    with log.in_background():
        monkeypatch.setattr(os, "write", full_disk)
        log.event("first")
        eventually(lambda: full_disk.called)
        monkeypatch.setattr(os, "write", lambda file, text: write(file, text[:9]))
        log.event("second")
    lines = capfd.readouterr().out.splitlines()
    assert [json.loads(line)["message"] for line in lines] == ["first", "second"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_logging_goes_on_once_a_full_disk_has_room(monkeypatch, tmp_path):
    log, path = Log(), tmp_path / "log"
    with Path("/dev/full").open("w") as output, path.open("w") as roomy:
        monkeypatch.setattr(sys, "stdout", output)
        with log.in_background():
            log.event("first")
            time.sleep(0.3)  # Several attempts to write.
            os.dup2(roomy.fileno(), output.fileno())
            log.event("second")
    assert "second" in path.read_text()


def test_a_reader_that_falls_behind_holds_nobody_up(monkeypatch):
    reading, writing = os.pipe()
    log = Log()
    with os.fdopen(reading) as reader, os.fdopen(writing, "w") as writer:
        monkeypatch.setattr(sys, "stdout", writer)
        with log.in_background():
            for number in range(3000):  # Several times what a pipe holds.
                log.event("request", number=number)
            numbers = [json.loads(reader.readline())["number"] for _ in range(3000)]
    assert numbers == list(range(3000))

"""Times contenders in alternating rounds, so that changes in the machine's speed affect all alike.

They run in a child process for each environment, because MediaPipe needs its own Python and the
AVX2 kernels need their own numba settings.
"""

import atexit
import os
import pickle
import subprocess
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

import contenders
from context import MAIN_PYTHON, Interpreter
from facepin.geometry import Array

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class RaceEntry:
    load: Callable[[], contenders.Contender]
    inputs: Sequence[tuple]
    interpreter: Interpreter = MAIN_PYTHON


@dataclass(frozen=True)
class RaceResult:
    laps: Array  # (rounds, inputs): the CPU seconds of each call
    answers: Array  # (inputs,): the results of the first round
    size_bytes: int

    @property
    def seconds(self) -> float:
        """The mean CPU seconds of a call, in the median round."""
        return float(np.median(self.laps.mean(axis=1)))

    @property
    def slowest_seconds(self) -> float:
        return np.median(self.laps, axis=0).max()

    @property
    def landmarks(self) -> Array:
        return self.answers["landmarks"]

    @property
    def scores(self) -> Array:
        return self.answers["score"]


def race(entries: Mapping[Name, RaceEntry], rounds: int = 1) -> dict[Name, RaceResult]:
    sizes = {
        name: _ask(e.interpreter, "load", name, e.load, e.inputs) for name, e in entries.items()
    }
    laps, answers = {name: [] for name in entries}, {}
    for _ in range(rounds):
        for name, entry in entries.items():
            seconds, found = _ask(entry.interpreter, "run", name)
            laps[name].append(seconds)
            answers.setdefault(name, found)
    for name, entry in entries.items():
        _ask(entry.interpreter, "unload", name)
    return {name: RaceResult(np.array(laps[name]), answers[name], sizes[name]) for name in entries}


def _ask(interpreter: Interpreter, *request: object) -> Any:
    child = _child(interpreter)
    try:
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        return pickle.load(child.stdout)
    except (EOFError, BrokenPipeError):
        _child.cache_clear()
        raise RuntimeError(f"the contender {request[1]} failed") from None


@cache
def _child(interpreter: Interpreter) -> subprocess.Popen[bytes]:
    command, pipe = [interpreter.python, contenders.__file__], subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=interpreter.environment())
    os.sched_setaffinity(child.pid, {min(os.sched_getaffinity(0))})
    atexit.register(child.communicate)
    return child

"""Where jobs run: on the event loop between its turns, or on threads."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, TypeVar

Value = TypeVar("Value")
_SHORTEST_SLICE, _LONGEST_SLICE = 0.003, 0.03  # seconds of jobs between turns of the loop


class LoopExecutor:
    """For jobs of about a millisecond, to which a hand-over between threads would add a fifth."""

    def __init__(self) -> None:
        self.depth = 0  # Its requests.
        self._calls: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()

    def submit(self, call: Callable[[], Value], memory: int) -> asyncio.Future[Value]:
        loop = asyncio.get_running_loop()
        if not self._calls:
            loop.call_soon(self._work)
        future = loop.create_future()
        self._calls.append((call, future))
        return future

    def _work(self, paused: float = math.inf) -> None:
        # As long as the loop's turn took, or refusing a flood would leave no time for work.
        now = perf_counter()
        end = now + min(max(now - paused, _SHORTEST_SLICE), _LONGEST_SLICE)
        while self._calls:
            if (now := perf_counter()) > end:
                asyncio.get_running_loop().call_soon(self._work, now)
                return
            _run(*self._calls.popleft())


def _run(call: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    if future.cancelled():
        return
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
        # The traceback holds this frame: a cycle, which would keep the image until collected.
        del future


class ThreadExecutor:
    """A job starts only when its memory fits beside that of the jobs at work, or it is alone."""

    def __init__(self, threads: int, memory: int) -> None:
        self.depth = 0  # Its requests.
        self._pool = ThreadPoolExecutor(threads)
        self._starts: dict[int, float] = {}  # By thread.
        self._memory = self._free = memory
        self._freed = threading.Condition()
        self._turn = threading.Lock()  # Or smaller jobs could pass a waiting one for ever.

    @property
    def longest_job(self) -> float:
        return perf_counter() - min([*self._starts.values(), perf_counter()])

    def submit(self, call: Callable[[], Value], memory: int) -> asyncio.Future[Value]:
        return asyncio.wrap_future(self._pool.submit(self._run, call, min(memory, self._memory)))

    def _run(self, call: Callable[[], Value], memory: int) -> Value:
        with self._turn, self._freed:
            self._freed.wait_for(lambda: memory <= self._free)
            self._free -= memory
        self._starts[threading.get_ident()] = perf_counter()
        try:
            return call()
        finally:
            del self._starts[threading.get_ident()]
            with self._freed:
                self._free += memory
                self._freed.notify()


Executor = LoopExecutor | ThreadExecutor

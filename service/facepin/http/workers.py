"""Worker threads, and the bounded queue in front of them.

Small and large jobs have separate lanes, so that a large photo never holds up small ones.
Only the event loop's thread keeps the accounts, so they need no locks.
"""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from facepin.http.problems import ClientGoneError, OverloadedError

SMALL_BYTES = 8 * 2**20
_SMALL_UPLOAD_BYTES = 2**20
Value = TypeVar("Value")


class Lane:
    """Threads that run calls in order. It is half as costly per call as ThreadPoolExecutor."""

    def __init__(self, name: str, threads: int) -> None:
        self.depth = 0
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = SimpleQueue()
        for _ in range(threads):
            threading.Thread(target=self._work, name=name, daemon=True).start()

    def submit(self, call: Callable[[], Value]) -> asyncio.Future[Value]:
        future = asyncio.get_running_loop().create_future()
        self._calls.put((call, future))
        return future

    def _work(self) -> None:
        while True:
            # In a function, so that an idle worker keeps no image alive.
            _run(*self._calls.get())


def _run(call: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    try:
        outcome = future.set_result, call()
    except Exception as error:
        outcome = future.set_exception, error
    future.get_loop().call_soon_threadsafe(_settle, future, *outcome)
    # An error's traceback holds this frame: a cycle, which would keep the image until collected.
    del future, outcome


def _settle(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: Any) -> None:
    if not future.cancelled():
        settle(outcome)


class WorkQueue:
    def __init__(self, threads: int, max_depth: int, max_bytes: int) -> None:
        self.threads = threads
        self.max_depth = max_depth
        self.max_bytes = max_bytes
        self.small = Lane("small", threads)
        self.large = Lane("large", threads)
        self.held = 0

    def ticket(self, upload_bytes: int) -> "Ticket":
        """Refuse before the upload is read, where it would be refused afterwards."""
        self.check_depth(self.small)
        if upload_bytes > _SMALL_UPLOAD_BYTES:
            # Leave room for the pixels of the uploads that are already under way.
            self.check_bytes(self.held, share=0.5)
        return Ticket(self)

    def check_depth(self, lane: Lane) -> None:
        if lane.depth >= self.max_depth:
            raise OverloadedError(
                f"the queue is full: the limit (max_queue) is {self.max_depth:,} requests"
            )

    def check_bytes(self, held: int, share: float) -> None:
        if held > share * self.max_bytes:
            raise OverloadedError(
                f"the queue is full: the limit (max_queue_bytes) is {self.max_bytes:,} bytes"
            )


class Ticket:
    """One request's share of the queue, given back at the end of a `with` block."""

    __slots__ = ("_held", "_lane", "_queue", "abandoned")

    def __init__(self, queue: WorkQueue) -> None:
        self.abandoned = False
        self._queue = queue
        self._held = 0
        self._lane: Lane | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def release(self) -> None:
        self._queue.held -= self._held
        self._leave_lane()

    def hold(self, size: int, *, large: bool = False) -> None:
        """Account for more memory. The last quarter is kept for small requests."""
        queue = self._queue
        # Any request within the limits must fit when it is alone, so none counts for over half.
        held = min(self._held + size, queue.max_bytes // 2)
        total = queue.held + held - self._held
        queue.check_bytes(total, share=0.75 if large or self._held + size > SMALL_BYTES else 1)
        queue.held, self._held = total, held

    def run(self, call: Callable[[], Value], *, large: bool = False) -> asyncio.Future[Value]:
        """Queue a call, which is skipped if the ticket is abandoned before its turn."""
        lane = self._queue.large if large else self._queue.small
        if lane is not self._lane:
            self._queue.check_depth(lane)
            self._leave_lane()
            self._lane = lane
            lane.depth += 1

        def unless_abandoned() -> Value:
            if self.abandoned:
                raise ClientGoneError("the client left before its turn")
            return call()

        return lane.submit(unless_abandoned)

    def _leave_lane(self) -> None:
        if self._lane is not None:
            self._lane.depth -= 1

"""Admission control and scheduling for one server process.

A job's estimated cost selects one of three lanes, each with its own executor, so that small jobs
never wait behind large ones. A request's `Reservation` counts its memory and CPU time against the
queue's limits. Only the event loop updates those counts, so they need no locks.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, perf_counter, thread_time
from typing import Any, Self, TypeVar

from facepin.errors import LimitError
from facepin.http.errors import ClientGoneError, OverloadedError
from facepin.http.settings import ServiceSettings
from facepin.pipeline.locator import Stopwatch
from facepin.pipeline.pipeline import Job

Value = TypeVar("Value")

_MIB = 2**20
# The largest upload, working memory and CPU time of a job in the quick and the medium lane.
_QUICK_UPLOAD_BYTES, _QUICK_BYTES, _MEDIUM_BYTES = 1 * _MIB, 4 * _MIB, 16 * _MIB
_QUICK_SECONDS, _MEDIUM_SECONDS = 0.012, 0.03
# The fraction of the queue's memory that large requests may fill. The rest is for small ones.
_LARGE_SHARE = 0.75
# Bounds on how long the event loop runs jobs before it returns to network I/O.
_MIN_SLICE_SECONDS, _MAX_SLICE_SECONDS = 0.003, 0.03
_POLL_SECONDS = 0.1
_REJECTION_INTERVAL_SECONDS, _MAX_REJECTION_DELAY_SECONDS = 0.002, 0.5


class LoopExecutor:
    """Runs jobs on the event loop itself, in time slices that alternate with network I/O.

    It is for jobs of about a millisecond, which a hand-over to a thread would slow by a fifth.
    """

    def __init__(self) -> None:
        self.depth = 0  # The number of requests that are waiting or running in this lane.
        self._calls: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()

    def submit(self, call: Callable[[], Value], memory: int) -> asyncio.Future[Value]:
        loop = asyncio.get_running_loop()
        if not self._calls:
            loop.call_soon(self._run_slice)
        future = loop.create_future()
        self._calls.append((call, future))
        return future

    def _run_slice(self, last_slice_end: float = math.inf) -> None:
        # Give jobs as much time as I/O just used, so that a flood of requests cannot starve them.
        now = perf_counter()
        end = now + min(max(now - last_slice_end, _MIN_SLICE_SECONDS), _MAX_SLICE_SECONDS)
        while self._calls:
            if (now := perf_counter()) > end:
                asyncio.get_running_loop().call_soon(self._run_slice, now)
                return
            _run_into_future(*self._calls.popleft())


def _run_into_future(call: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    if future.cancelled():
        return
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
        # Break the reference cycle from the future through the traceback to this frame. It would
        # keep the image in memory until the next garbage collection.
        del future


class ThreadExecutor:
    """A thread pool with a memory budget in bytes.

    A job starts once its memory fits beside that of the running jobs. A job that needs more than
    the whole budget runs alone.
    """

    def __init__(self, threads: int, memory: int) -> None:
        self.depth = 0  # The number of requests that are waiting or running in this lane.
        self.start_times: dict[int, float] = {}  # When each running job began, by thread id.
        self._pool = ThreadPoolExecutor(threads)
        self._memory = self._free = memory
        self._freed = threading.Condition()
        # Held while a job waits for memory, so that later, smaller jobs cannot starve it.
        self._next_in_line = threading.Lock()

    def submit(self, call: Callable[[], Value], memory: int) -> asyncio.Future[Value]:
        return asyncio.wrap_future(self._pool.submit(self._run, call, min(memory, self._memory)))

    def _run(self, call: Callable[[], Value], memory: int) -> Value:
        with self._next_in_line, self._freed:
            self._freed.wait_for(lambda: memory <= self._free)
            self._free -= memory
        self.start_times[threading.get_ident()] = perf_counter()
        try:
            return call()
        finally:
            del self.start_times[threading.get_ident()]
            with self._freed:
                self._free += memory
                self._freed.notify()


Executor = LoopExecutor | ThreadExecutor


class WorkQueue:
    """The lanes of one process, with its share of the service's limits.

    One request may use `max_work_seconds` of CPU time, and all large requests together may use
    that much for each of the process's cores. So all accepted work finishes in about that time,
    which lets a graceful shutdown complete it.
    """

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.max_depth = settings.per_process(settings.max_queue)
        self.max_bytes = settings.per_process(settings.max_queue_bytes)
        self.max_total_seconds = settings.max_work_seconds * settings.per_process(settings.threads)
        self.quick = LoopExecutor()
        self.medium = ThreadExecutor(settings.threads, self.max_bytes // 2)
        self.large = ThreadExecutor(settings.threads, self.max_bytes // 2)
        self.reserved_seconds = 0.0  # The estimated CPU time of all accepted large requests.
        self.reserved_bytes = 0  # Uploads, decoded pixels and unsent responses.
        self.frame_bytes = 0  # The receive buffers of streams, which have a limit of their own.
        self.open_streams = 0
        self._next_rejection = 0.0

    @property
    def longest_job_seconds(self) -> float:
        """How long the oldest job on a worker thread has been running."""
        now = perf_counter()
        return now - min([*self.medium.start_times.values(), *self.large.start_times.values(), now])

    def admit(self, upload_bytes: int) -> None:
        """Reject a request before its body is read, if the queue is too full to take it."""
        self.check_depth(self.lane_to_parse(upload_bytes))
        if upload_bytes > _QUICK_UPLOAD_BYTES:
            # Leave half of the memory for decoding the uploads that are already arriving.
            self.check_bytes(self.reserved_bytes, share=0.5)

    def lane_to_parse(self, upload_bytes: int) -> Executor:
        return self.quick if upload_bytes <= _QUICK_UPLOAD_BYTES else self.medium

    def lane_for(self, job: Job) -> Executor:
        if job.seconds > _MEDIUM_SECONDS or job.working_bytes > _MEDIUM_BYTES:
            return self.large
        is_quick = job.seconds <= _QUICK_SECONDS and job.working_bytes <= _QUICK_BYTES
        # Detection may find far more faces than estimated, so it never runs on the event loop.
        if job.detector or job.colour or not is_quick:
            return self.medium
        return self.lane_to_parse(len(job.data))

    def check_cost(self, job: Job) -> None:
        """Reject a job that would exceed the limits for one request even on an idle service."""
        max_seconds, max_bytes = self.settings.max_work_seconds, self.settings.max_work_bytes
        if job.seconds > max_seconds:
            raise LimitError(
                f"the image would take about {job.seconds:.2g} seconds of work; the limit "
                f"(max_work_seconds) is {max_seconds:g}: send a smaller one or ask for less, "
                "such as a larger min_size or no rotations"
            )
        if job.working_bytes > max_bytes:
            raise LimitError(
                f"the image would take about {job.working_bytes / _MIB:,.0f} MiB of memory; the "
                f"limit (max_work_bytes) is {max_bytes / _MIB:,.0f} MiB: send a smaller "
                "one or a JPEG, or ask for fewer or smaller crops"
            )

    def check_depth(self, lane: Executor) -> None:
        if lane.depth >= self.max_depth:
            raise queue_full("max_queue")

    def check_bytes(self, total_bytes: float, share: float) -> None:
        if total_bytes > share * self.max_bytes:
            raise queue_full("max_queue_bytes")

    async def delay_rejection(self) -> None:
        """Rate-limit 503 responses, by delaying each one when they are frequent.

        Otherwise the service would spend most of its CPU on clients that retry immediately.
        """
        now = monotonic()
        delay = min(max(self._next_rejection - now, 0), _MAX_REJECTION_DELAY_SECONDS)
        self._next_rejection = now + delay + _REJECTION_INTERVAL_SECONDS
        await asyncio.sleep(delay)


def queue_full(setting: str) -> OverloadedError:
    """Return the error for a queue that has reached the limit in the named setting."""
    return OverloadedError(f"the queue is full: it holds as much as {setting} allows")


class Reservation:
    """One request's share of the queue's limits. Leaving its `with` block releases it.

    Args:
        queue: The queue whose limits apply.
        is_disconnected: Tells whether the client has gone. By default it never has.
        watch: Receives the time that the request spends in the queue and in parsing.
        backpressure: If true, a full queue never rejects the request. The caller awaits
            `wait_for_room` instead, as a lossless stream does.
    """

    def __init__(
        self,
        queue: WorkQueue,
        is_disconnected: Callable[[], bool] = bool,
        watch: Stopwatch | None = None,
        *,
        backpressure: bool = False,
    ) -> None:
        self._queue, self._watch = queue, watch or Stopwatch()
        self._is_disconnected, self._backpressure = is_disconnected, backpressure
        self._bytes, self._seconds, self._released = 0, 0.0, False
        self._lane: Executor | None = None
        # The CPU seconds of each finished call. Threads only append to it, so it needs no lock.
        self._cpu_spent: list[float] = []
        # The thread's CPU clock at the start of each running call, by thread id.
        self._cpu_starts: dict[int, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def release(self) -> None:
        self.set_bytes(0)
        self.set_seconds(0)
        self._move_to(None)
        self._released = True

    def check(self) -> None:
        """Raise if the work should stop. A job calls this between its steps, on any thread.

        It should stop if the client has gone, or if its measured CPU time exceeds the limit, which
        can happen because the estimate is only approximate.
        """
        self._check_client()
        now, limit = thread_time(), self._queue.settings.max_work_seconds
        if sum(self._cpu_spent) + now - self._cpu_starts.get(threading.get_ident(), now) > limit:
            raise LimitError(
                f"the request was stopped at the limit (max_work_seconds) of {limit:g} seconds of "
                "work: send less at a time, or ask for less, such as a larger min_size"
            )

    def _check_client(self) -> None:
        if self._released or self._is_disconnected():
            raise ClientGoneError("the client left before its answer")

    def set_seconds(self, seconds: float) -> None:
        """Reserve this much CPU time in total. Small jobs reserve none: `max_depth` bounds them."""
        queue, seconds = self._queue, seconds if seconds > _MEDIUM_SECONDS else 0
        # Rounding keeps floating-point errors from accumulating over many requests.
        total = round(queue.reserved_seconds - self._seconds + seconds, 9)
        if seconds and total > queue.max_total_seconds and not self._backpressure:
            raise queue_full("max_work_seconds")
        queue.reserved_seconds, self._seconds = total, seconds

    def add_bytes(self, size: int, *, force: bool = False) -> None:
        self.set_bytes(self._bytes + size, force=force)

    def set_bytes(self, size: int, *, force: bool = False) -> None:
        """Reserve this much memory in total, or raise `OverloadedError`.

        `force` skips the limit. It is for memory that is already allocated and must be counted.
        """
        if self._released:
            return
        queue = self._queue
        # A request counts for at most half of the queue, so that any valid one fits when alone.
        half = queue.max_bytes // 2
        change = min(size, half) - min(self._bytes, half)
        if change > 0 and not (force or self._backpressure):
            share = 1 if size <= _QUICK_BYTES else _LARGE_SHARE
            queue.check_bytes(queue.reserved_bytes + change, share)
        queue.reserved_bytes += change
        self._bytes = size

    async def wait_for_room(self) -> None:
        """With `backpressure`, wait until the queue's memory is below its limit."""
        queue = self._queue
        while self._backpressure and queue.reserved_bytes > _LARGE_SHARE * queue.max_bytes:
            self._check_client()
            await asyncio.sleep(_POLL_SECONDS)

    def parse(self, call: Callable[[], Value], lane: Executor | None = None) -> Awaitable[Value]:
        """Run a call that parses the upload. By default, the reserved size selects the lane."""

        def timed() -> Value:
            self._watch.lap("queue")
            value = call()
            self._watch.lap("parse")
            return value

        return self.run(lane or self._queue.lane_to_parse(self._bytes), timed)

    def work(self, job: Job, call: Callable[[], Value]) -> Awaitable[Value]:
        """Reserve the job's estimated cost, and run `call` in the lane for that cost."""

        def timed() -> Value:
            self._watch.lap("queue")
            return call()

        self._queue.check_cost(job)
        self.set_seconds(job.seconds)
        self.add_bytes(job.decoded_bytes)
        return self.run(self._queue.lane_for(job), timed, job.working_bytes)

    def run(self, lane: Executor, call: Callable[[], Value], memory: int = 0) -> Awaitable[Value]:
        """Queue a call that needs about `memory` bytes. It is skipped if the client goes first."""

        def unless_abandoned() -> Value:
            self._check_client()
            self._cpu_starts[threading.get_ident()] = thread_time()
            try:
                return call()
            finally:
                self._cpu_spent.append(thread_time() - self._cpu_starts.pop(threading.get_ident()))

        self._check_client()
        if lane is not self._lane and not self._backpressure:
            self._queue.check_depth(lane)
        self._move_to(lane)
        return lane.submit(unless_abandoned, memory)

    def _move_to(self, lane: Executor | None) -> None:
        if self._lane is not None:
            self._lane.depth -= 1
        if lane is not None:
            lane.depth += 1
        self._lane = lane

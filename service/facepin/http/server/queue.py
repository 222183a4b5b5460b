"""One process's bounded queue. Only the event loop keeps its accounts, so they need no locks."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from threading import get_ident
from time import monotonic, thread_time
from typing import Protocol, Self

from facepin.errors import LimitError
from facepin.http.errors import ClientGoneError, OverloadedError
from facepin.http.server.executors import Executor, LoopExecutor, ThreadExecutor, Value
from facepin.pipeline.locator import Stopwatch
from facepin.pipeline.pipeline import Job

_MIB = 2**20
_QUICK_UPLOAD, _QUICK_BYTES, _MEDIUM_BYTES = 1 * _MIB, 4 * _MIB, 16 * _MIB
_QUICK_SECONDS, _MEDIUM_SECONDS = 0.012, 0.03
_LARGE_SHARE = 0.75  # Of the memory, which large requests may fill.
_LOOK_FOR_ROOM_EVERY = 0.1  # seconds
_SMALL_FRAME = _MIB // 4
_REFUSAL_GAP, _LONGEST_REFUSAL = 0.002, 0.5  # seconds


class WorkQueue:
    """Jobs of each size have their own lane, so that a large photo never holds up small ones.

    A request may take `max_seconds` of CPU time, and the large ones together as much for each of
    the process's `cores`. So all that is accepted ends in about that time, and within the drain.
    """

    def __init__(
        self,
        threads: int,
        max_depth: int,
        max_bytes: int,
        max_seconds: float,
        max_job_bytes: float = math.inf,
        cores: int = 1,
    ) -> None:
        self.threads, self.max_depth, self.max_bytes = threads, max_depth, max_bytes
        self.max_seconds, self.max_job_bytes, self.cores = max_seconds, max_job_bytes, cores
        self.seconds = 0.0  # What the large requests are thought to take.
        self.quick = LoopExecutor()
        self.medium = ThreadExecutor(threads, max_bytes // 2)
        self.large = ThreadExecutor(threads, max_bytes // 2)
        self.lanes: dict[str, Executor] = {
            "quick": self.quick,
            "medium": self.medium,
            "large": self.large,
        }
        self.frames = FrameBuffers(max_bytes // 4)
        self.held = self.streams = 0
        self._next_refusal = 0.0

    @property
    def longest_job(self) -> float:
        """For how many seconds the oldest job at work has run."""
        return max(self.medium.longest_job, self.large.longest_job)

    def admit(self, upload_bytes: int) -> None:
        """Refuse before the upload is read, where it would be refused afterwards."""
        self.check_depth(self.lane_to_parse(upload_bytes))
        if upload_bytes > _QUICK_UPLOAD:
            # Leave room for the pixels of the uploads that are already under way.
            self.check_bytes(self.held, share=0.5)

    def lane_to_parse(self, upload_bytes: int) -> Executor:
        return self.quick if upload_bytes <= _QUICK_UPLOAD else self.medium

    def lane_for(self, job: Job) -> Executor:
        if job.seconds > _MEDIUM_SECONDS or job.working_bytes > _MEDIUM_BYTES:
            return self.large
        # A search may find a crowd, so it never runs on the event loop.
        if (
            job.detector
            or job.colour
            or job.seconds > _QUICK_SECONDS
            or job.working_bytes > _QUICK_BYTES
        ):
            return self.medium
        return self.lane_to_parse(len(job.data))

    def check_cost(self, job: Job) -> None:
        if job.seconds > self.max_seconds:
            raise LimitError(
                f"the image would take about {job.seconds:.2g} seconds of work; the limit "
                f"(max_work_seconds) is {self.max_seconds:g}: send a smaller one or ask for less, "
                "such as a larger min_size or no rotations"
            )
        if job.working_bytes > self.max_job_bytes:
            raise LimitError(
                f"the image would take about {job.working_bytes / _MIB:,.0f} MiB of memory; the "
                f"limit (max_work_bytes) is {self.max_job_bytes / _MIB:,.0f} MiB: send a smaller "
                "one or a JPEG, or ask for fewer or smaller crops"
            )

    def check_depth(self, lane: Executor) -> None:
        if lane.depth >= self.max_depth:
            raise OverloadedError(
                "the queue is full: it holds as many requests as max_queue allows"
            )

    def check_bytes(self, held: float, share: float) -> None:
        if held > share * self.max_bytes:
            raise OverloadedError("the queue is full: it holds as much as max_queue_bytes allows")

    async def pace_refusal(self) -> None:
        """Wait a little if refusals come thick and fast.

        Clients that retry at once would otherwise take most of the CPU, just to be refused.
        """
        now = monotonic()
        wait = min(max(self._next_refusal - now, 0), _LONGEST_REFUSAL)
        self._next_refusal = now + wait + _REFUSAL_GAP
        await asyncio.sleep(wait)


class Receiver(Protocol):
    @property
    def is_ahead(self) -> bool:
        """Whether it is reading its next frame while the application still has the last."""

    def allow_reading(self, allowed: bool) -> None: ...


class FrameBuffers:
    """The frames that streams are receiving.

    Past the limit, large frames arrive one at a time, oldest first. Stopping them all would
    leave each half read for good.
    """

    def __init__(self, limit: int) -> None:
        self.held = 0
        self._limit = limit
        self._sizes: dict[Receiver, int] = {}
        self._large: dict[Receiver, None] = {}  # In the order in which they grew large.

    def count(self, receiver: Receiver, size: int) -> None:
        """Note what one stream holds now, and tell those affected whether to go on reading."""
        change = size - self._sizes.pop(receiver, 0)
        self.held += change
        if size:
            self._sizes[receiver] = size
        if size > _SMALL_FRAME:
            self._large[receiver] = None
        else:
            self._large.pop(receiver, None)
            receiver.allow_reading(True)
        first = next(iter(self._large), None)
        for each in self._large if change < 0 else self._large.keys() & {receiver}:
            each.allow_reading(self.held <= self._limit or (each is first and not each.is_ahead))


class Reservation:
    """One request's share of the queue, given back at the end of a `with` block.

    Its work stops at the next `check` once it is given back, once `is_gone()` is true, or once it
    has used up its CPU time. A `patient` one is never refused for want of room, and calls
    `wait_for_room` instead.
    """

    def __init__(
        self,
        queue: WorkQueue,
        is_gone: Callable[[], bool] = bool,
        watch: Stopwatch | None = None,
        *,
        patient: bool = False,
    ) -> None:
        self._patient = patient
        self._queue, self._is_gone, self._watch = queue, is_gone, watch or Stopwatch()
        self._size, self._seconds, self._released = 0, 0.0, False
        self._lane: Executor | None = None
        self._spent: list[float] = []  # The CPU time of each finished call; threads only append.
        self._starts: dict[int, float] = {}  # By thread.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def release(self) -> None:
        self.resize(0)
        self.book(0)
        self._move(None)
        self._released = True

    def check(self) -> None:
        """No estimate can know how many faces there are to find, so the real time counts too."""
        self._check_client()
        now, limit = thread_time(), self._queue.max_seconds
        if sum(self._spent) + now - self._starts.get(get_ident(), now) > limit:
            raise LimitError(
                f"the request was stopped at the limit (max_work_seconds) of {limit:g} seconds of "
                "work: send less at a time, or ask for less, such as a larger min_size"
            )

    def book(self, seconds: float) -> None:
        """Account for so much CPU time in all. Small jobs are bounded by their number alone."""
        queue, seconds = self._queue, seconds if seconds > _MEDIUM_SECONDS else 0
        total = round(queue.seconds - self._seconds + seconds, 9)  # Or errors would add up.
        if seconds and total > queue.max_seconds * queue.cores and not self._patient:
            raise OverloadedError("the queue is full: it holds as much as max_work_seconds allows")
        queue.seconds, self._seconds = total, seconds

    def _check_client(self) -> None:
        if self._released or self._is_gone():
            raise ClientGoneError("the client left before its answer")

    def hold(self, size: int, *, force: bool = False) -> None:
        """Account for more memory."""
        self.resize(self._size + size, force=force)

    def resize(self, size: int, *, force: bool = False) -> None:
        """Account for so much memory in all. The last quarter is kept for small requests.

        With `force`, for memory that is in use whether there is room or not, it is never refused.
        """
        if self._released:
            return
        queue = self._queue
        # Any request within the limits must fit when it is alone, so none counts for over half.
        half = queue.max_bytes // 2
        change = min(size, half) - min(self._size, half)
        if change > 0 and not (force or self._patient):
            queue.check_bytes(
                queue.held + change, share=1 if size <= _QUICK_BYTES else _LARGE_SHARE
            )
        queue.held += change
        self._size = size

    async def wait_for_room(self) -> None:
        while self._patient and self._queue.held > _LARGE_SHARE * self._queue.max_bytes:
            self._check_client()
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY)

    def parse(self, call: Callable[[], Value], lane: Executor | None = None) -> Awaitable[Value]:
        """Read the upload that it holds, by default in the lane for one of that size."""

        def timed() -> Value:
            self._watch.lap("queue")
            value = call()
            self._watch.lap("parse")
            return value

        return self.run(lane or self._queue.lane_to_parse(self._size), timed)

    def work(self, job: Job, call: Callable[[], Value]) -> Awaitable[Value]:
        """Do a job, in the lane for its cost."""

        def timed() -> Value:
            self._watch.lap("queue")
            return call()

        self._queue.check_cost(job)
        self.book(job.seconds)
        self.hold(job.decoded_bytes)
        return self.run(self._queue.lane_for(job), timed, job.working_bytes)

    def run(self, lane: Executor, call: Callable[[], Value], memory: int = 0) -> Awaitable[Value]:
        """Queue a call that needs about so much memory."""

        def unless_abandoned() -> Value:
            self._check_client()
            self._starts[get_ident()] = thread_time()
            try:
                return call()
            finally:
                self._spent.append(thread_time() - self._starts.pop(get_ident()))

        self._check_client()
        if lane is not self._lane and not self._patient:
            self._queue.check_depth(lane)
        self._move(lane)
        return lane.submit(unless_abandoned, memory)

    def _move(self, lane: Executor | None) -> None:
        if self._lane is not None:
            self._lane.depth -= 1
        if lane is not None:
            lane.depth += 1
        self._lane = lane

"""Parallel map on a shared thread pool, and the number of cores that this process may use."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# How many items per thread are submitted ahead of the one being waited for. It is enough that
# one slow item, such as a large photo, seldom leaves the other threads idle.
_AHEAD_PER_THREAD = 32


def map_in_order(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None
) -> Iterator[Outcome]:
    """Like `map`, on `threads` threads (by default one for each core) and in bounded memory.

    All calls share one pool, so `function` must not call this itself: that could deadlock.
    """
    pool, threads = _pool(threads)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= threads * _AHEAD_PER_THREAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def in_parallel(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Run `map_in_order` to completion, and return the results as a list."""
    return list(map_in_order(function, items))


@cache
def _pool(threads: int | None) -> tuple[ThreadPoolExecutor, int]:
    threads = threads or usable_cpus()
    return ThreadPoolExecutor(threads), threads


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the number of cores in this process's affinity mask, capped by its cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _quota(cgroup)))


def _quota(cgroup: Path) -> float:
    """Return the CPU quota in cores, or infinity. cgroup v2 keeps it in one file, and v1 in two."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota not in ("max", "-1"):
            return int(quota) / int(period)
    return math.inf

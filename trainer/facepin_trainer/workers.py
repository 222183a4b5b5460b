"""Runs compiled work on all cores. Results never depend on how many there are."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from facepin.cpus import usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cpus(), "trainer")


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(_pool().map(work, items))

"""One line of the table, and how it is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass

Work = Callable[[], object]

_ROUNDS_SECONDS = 0.15
_SLOW_SECONDS = 1.5
_MOST_OVER_FLOOR = 2


@dataclass(frozen=True)
class Rival:
    """A peer is another library's way to do the job. A floor is only the unavoidable part of it."""

    name: str
    is_peer: bool
    work: Work


def peer(name: str, work: Work) -> Rival:
    return Rival(name, True, work)


def floor(name: str, work: Work) -> Rival:
    return Rival(name, False, work)


@dataclass(frozen=True)
class Figure:
    interface: str
    job: str
    seconds: float
    rival: str
    is_peer: bool
    rival_seconds: float

    @property
    def over_goal(self) -> float:
        """Above 1, the job is slower than its peer or takes more than twice its floor."""
        return self.seconds / self.rival_seconds / (1 if self.is_peer else _MOST_OVER_FLOOR)

    def row(self) -> dict[str, str]:
        ratio = f"{self.seconds / self.rival_seconds:.2f}"
        return {
            "Through": self.interface,
            "Job": self.job,
            "facepin": _written(self.seconds),
            "Beside": f"{'peer' if self.is_peer else 'floor'}: {self.rival}",
            "Its time": _written(self.rival_seconds),
            "Ratio": f"**{ratio}**" if self.over_goal > 1 else ratio,
        }


def compare(interface: str, job: str, work: Work, rival: Rival, per: int = 1) -> Figure:
    """The best of alternating rounds: many of a quick job, one of a slow one."""
    laps = [(seconds_of(work), seconds_of(rival.work))]
    while sum(laps[0]) < _SLOW_SECONDS and sum(map(sum, laps[1:])) < _ROUNDS_SECONDS:
        laps.append((seconds_of(work), seconds_of(rival.work)))
    ours, theirs = (min(times) / per for times in zip(*laps, strict=True))
    return Figure(interface, job, ours, rival.name, rival.is_peer, theirs)


def seconds_of(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _written(seconds: float) -> str:
    unit, scale = next(
        (each for each in (("s", 1), ("ms", 1e3)) if seconds * each[1] >= 1), ("µs", 1e6)
    )
    return f"{seconds * scale:.{0 if seconds * scale >= 100 else 1}f} {unit}"

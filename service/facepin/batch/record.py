"""The record of how each output was made, by which a rerun knows what it may skip or replace.

It is a hidden file beside the output, with a line of JSON for each input. A run appends to it, so
that an interruption loses nothing, and at its end drops the lines that are out of date.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import orjson

from facepin.errors import OptionError
from facepin.io.atomic import naming, write_atomically
from facepin.io.paths import absolute, printable
from facepin.pipeline.result import to_json

Settings = Mapping[str, Any]


def digest(value: object) -> str:
    """Hash bytes, or anything that JSON can hold."""
    return hashlib.sha256(value if isinstance(value, bytes) else to_json(value)).hexdigest()[:24]


def stamp_of(path: Path) -> list[int]:
    """Return a file's size and modification time, or nothing if it is missing."""
    try:
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    except OSError:
        return []


def require_unchanged(out: Path, stamp: list[int]) -> None:
    if stamp_of(out) != stamp:
        raise OptionError(f"{out} was edited during the run, so the new results stay beside it")


def changed_settings(earlier: Settings, now: Settings) -> list[str]:
    return [name for name in now if earlier.get(name) != now[name]]


@dataclass
class Entry:
    """What one run read and wrote for one image or video."""

    name: str  # As the results give it.
    source: str  # The absolute path.
    stamp: list[int]
    boxes: str  # A hash of the boxes that were given.
    settings: Settings
    faces: int | None = None  # None if it failed, or has not finished.
    result: str = ""  # A hash of its text in the file of results.
    files: list[str] = field(default_factory=list)  # A hash of each other file.

    @classmethod
    def of(cls, path: Path, boxes: object, settings: Settings) -> Self:
        """Describe an input. Call this before reading it, so that a later change is noticed."""
        name = printable(path)
        return cls(name, absolute(name), stamp_of(path), digest(boxes), settings)

    def has_input_of(self, other: Self) -> bool:
        return (self.stamp, self.boxes) == (other.stamp, other.boxes)

    def changes(self, now: Settings) -> list[str]:
        """List the changed settings, except those that only ask for other fields or files."""
        has_other_crops = self.settings["crops"] != now["crops"]
        free = ("include", "crops", "framing") if has_other_crops else ("include",)
        return [name for name in changed_settings(self.settings, now) if name not in free]

    def require_fields(self, now: Settings, out: Path) -> None:
        if lost := [name for name in self.settings["include"] if name not in now["include"]]:
            raise OptionError(f"{out} would lose {lost[0]}: include it, or give --overwrite")


class Record:
    """The entries for the output `out`, oldest first, by each input's absolute path."""

    def __init__(self, out: Path) -> None:
        self._file = out.resolve().with_name(f".{out.resolve().name}.record")
        self._settings: Settings | None = None
        self.entries: dict[str, list[Entry]] = {}
        settings: Settings = {}
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with suppress(ValueError, TypeError):  # A killed run may have left half a line.
                entry = Entry(**{"settings": settings, **orjson.loads(line)})
                settings, key = entry.settings, absolute(entry.name)
                if key == entry.source or not _is_another_file(Path(entry.source), Path(key)):
                    self.entries.setdefault(key, []).append(entry)

    @contextmanager
    def appending(self) -> Iterator[Callable[[Entry], None]]:
        """Yield a function that adds an entry. It is written at once, in case the run is killed."""

        def add(entry: Entry) -> None:
            with naming(self._file):
                stream.write(self._line(entry))
            self.entries.setdefault(entry.source, []).append(entry)

        with self._file.open("ab", buffering=0) as stream:
            yield add

    def keep_only(self, entries: Iterable[Entry]) -> None:
        self._settings = None
        write_atomically(self._file, b"".join(map(self._line, entries)))

    def _line(self, entry: Entry) -> bytes:
        """Start a new line. It leaves out the settings if they are those of the line before."""
        fields = dict(vars(entry))
        if entry.settings == self._settings:
            del fields["settings"]
        self._settings = entry.settings
        return b"\n" + orjson.dumps(fields)


def _is_another_file(was: Path, now: Path) -> bool:
    """Whether a relative name meant another image in an earlier run's working folder.

    If the whole folder was moved or copied instead, the first path is gone or has the same size.
    """
    return was.exists() and stamp_of(was)[:1] != stamp_of(now)[:1]

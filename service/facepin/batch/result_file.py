"""The file behind `align --out`, written so that no run leaves fewer results than there were.

Results go to a draft, NAME.unfinished.SUFFIX, as they come. At the end, it and the earlier results
that are still needed take the file's place.
"""

import csv
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO, TextIO

from facepin.batch.formats import CsvFormat, ResultFormat
from facepin.batch.record import Entry, Record, Settings, digest, require_unchanged, stamp_of
from facepin.errors import OptionError
from facepin.io.atomic import naming, publish, replacing
from facepin.io.guard import Guard
from facepin.io.paths import absolute, printable
from facepin.pipeline.result import FileResult


@dataclass(slots=True, eq=False)
class SavedResult:
    """Where one image's result is. Its rows need not be together in a file that has been sorted."""

    path: Path
    columns: Sequence[str]
    spans: list[tuple[int, int]]  # The first byte of each row, and the byte after its last.
    entry: Entry
    is_corrected: bool = False

    @property
    def is_good(self) -> bool:
        return self.entry.faces is not None or self.is_corrected

    def read(self, stream: BinaryIO) -> bytes:
        return b"".join(stream.read(end - stream.seek(start)) for start, end in self.spans)


class ResultFile:
    """The results of many `images`. Nothing is changed before `appending` is called."""

    def __init__(
        self, path: Path, form: ResultFormat, images: Iterable[Path], guard: Guard, resume: bool
    ) -> None:
        guard.claim(path, Path.exists)
        self._path, self.draft, self.record = path, draft_of(path), Record(path)
        self._form, self._guard, self._resume = form, guard, resume
        self._keys = {_key(image): image for image in images}
        self._earlier, self._drafted = self._read(path), self._read(self.draft)
        self._kept, self._stamp = 0, stamp_of(path)
        if self._drafted and self._drafted[last := next(reversed(self._drafted))].is_corrected:
            del self._drafted[last]  # A killed run may have written only some of its rows.
        self.saved = self._earlier | self._drafted
        """The results from before this run, by each image's absolute path."""

    def _read(self, path: Path) -> dict[str, SavedResult]:
        """Find each image's rows, and match them to the record. Any other file is refused."""
        saved: dict[str, SavedResult] = {}
        if not path.exists():
            return saved
        with path.open("rb") as stream:
            # A killed run's draft may end in half a line.
            whole = (line for line in stream if path != self.draft or line.endswith(b"\n"))
            lines = (line.decode().removeprefix("\N{BYTE ORDER MARK}") for line in whole)
            try:
                columns = next(csv.reader(lines), []) if self._form.columns else ()
                start = stream.tell()
                for key in map(absolute, self._form.names(lines)):
                    # A corrected result will match no entry's hash, and keeps the likeliest entry.
                    entry = self.record.entries[key][-1 if path == self.draft else 0]
                    saved.setdefault(key, SavedResult(path, columns, [], entry))
                    saved[key].spans.append((start, stream.tell()))
                    start = stream.tell()
                is_own = bool(saved) or set(columns) <= set(self._form.columns)
            except (ValueError, LookupError, TypeError, csv.Error):
                saved, is_own = {}, False
            for key, each in saved.items():
                text_hash = digest(each.read(stream))
                makers = [entry for entry in self.record.entries[key] if entry.result == text_hash]
                each.entry, each.is_corrected = makers[-1] if makers else each.entry, not makers
        self._guard.check(path, lambda _: is_own)
        return saved

    def check(self, settings: Settings) -> None:
        """Raise an error if a run with these settings would lose or mix results."""
        good = {key: saved for key, saved in self.saved.items() if saved.is_good}
        changes = [saved.entry.changes(settings) for saved in good.values()]
        if self._resume and changes and all(changes):
            raise OptionError(
                f"{self._path} was made with other options ({', '.join(changes[0])}): give those "
                "again, or leave out --resume to do every image anew"
            )
        columns = set(self._form.columns)
        for key, saved in () if self._guard.overwrite else good.items():
            name, lost = saved.entry.name, [each for each in saved.columns if each not in columns]
            if saved.path == self.draft and saved.entry.settings != settings:
                problem = "is from an interrupted run with other options: finish that run"
            elif lost:
                problem = f"would lose its column {lost[0]!r}: choose another --out"
            elif not self._resume and key not in self._keys and Path(key).exists():
                problem = f"has the result of {name}, which this run would lose: give --resume"
            elif not self._resume and key in self._keys and saved.is_corrected:
                problem = f"has a corrected result for {name}: give --resume to keep it"
            else:
                saved.entry.require_fields(settings, self._path)
                continue
            raise OptionError(f"{saved.path} {problem}, or give --overwrite")

    def drafted(self) -> list[Path]:
        """List this run's images that have a result in an interrupted run's draft."""
        return [self._keys[key] for key in self._drafted if key in self._keys]

    @contextmanager
    def appending(self, pending: Iterable[Path]) -> Iterator[Callable[[Entry, FileResult], None]]:
        """Yield a function that adds the result of one of the `pending` images to the draft."""

        def append(entry: Entry, result: FileResult) -> None:
            earlier = self._earlier.get(entry.source)
            if "error" in result and earlier and earlier.is_good:
                self._kept += 1
                return
            text, start = self._form.lines(result).encode(), stream.tell()
            entry.result = digest(text)
            record(entry)
            spans = [(start, start + stream.write(text))]
            self._drafted[entry.source] = SavedResult(self.draft, self._form.columns, spans, entry)

        for image in pending if self._drafted else ():
            self._drafted.pop(_key(image), None)
        self._write(self.draft, self._drafted.values())
        with self.record.appending() as record, naming(self.draft), self.draft.open("ab") as stream:
            yield append

    def finish(self) -> int:
        """Replace the file, and return the number of earlier results that had to be kept."""
        require_unchanged(self._path, self._stamp)
        saved = self._earlier | self._drafted
        others = [each for key, each in saved.items() if key not in self._keys and each.is_good]
        # Even --overwrite keeps them if all else failed, as happens when a path is mistyped.
        has_news = any(each.is_good for each in self._drafted.values())
        if self._guard.overwrite and not self._resume and has_news:
            others = []
        chosen = [*(saved[key] for key in self._keys), *others]
        if chosen == list(self._drafted.values()):
            publish(self.draft, self._path.resolve())
        else:
            self._write(self._path, chosen)
            self.draft.unlink()
        self.record.keep_only(each.entry for each in chosen)
        return self._kept + len(others)

    def _write(self, path: Path, results: Iterable[SavedResult]) -> None:
        """Copy results to a new file at `path`, in the present columns, and note their places."""
        with replacing(path) as new, new.open("wb") as stream, ExitStack() as stack:
            source = cache(lambda file: stack.enter_context(file.open("rb")))
            stream.write(self._form.header.encode())
            for each in results:
                # An editor may have removed the last line's ending.
                text, start = each.read(source(each.path)).rstrip(b"\n") + b"\n", stream.tell()
                if isinstance(self._form, CsvFormat) and each.columns != self._form.columns:
                    text, each.columns = self._form.convert(text, each.columns), self._form.columns
                    each.entry.result = "" if each.is_corrected else digest(text)
                each.path, each.spans = path, [(start, start + stream.write(text))]


@contextmanager
def opened(out: Path | None, form: ResultFormat) -> Iterator[TextIO]:
    """Open `out`, or else standard output, and write the header."""
    if out is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with (
        naming(out or "standard output"),
        out.open("w", encoding="utf-8", newline="") if out else nullcontext(sys.stdout) as stream,
    ):
        stream.write(form.header)
        yield stream


def draft_of(path: Path) -> Path:
    path = path.resolve() if path.is_symlink() else path
    return path.with_stem(f"{path.stem}.unfinished")


def _key(image: Path) -> str:
    return absolute(printable(image))

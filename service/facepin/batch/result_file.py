"""The file behind --out, written so that no run leaves fewer results than there were.

Results go to NAME.unfinished.SUFFIX as they come, and take the file's place only at the end.
Beside each of the two, a hidden file records the options.
"""

import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TextIO

import orjson

from facepin.batch.records import RecordFormat, SavedResult
from facepin.errors import OptionError
from facepin.io.atomic import exclusive, is_stream, publish, replacing, write_atomically
from facepin.io.paths import absolute, printable
from facepin.pipeline.result import to_json

# A resumed run may change these options, because each saved result shows which values it used.
_RESUMABLE_OPTIONS = frozenset({"boxes", "box_format", "box_units", "include", "crops", "framing"})


class ResultFile:
    """A file with the results of many images. The constructor only reads and checks it.

    An image that fails now keeps its earlier result, and so does one that has left the disk.

    Args:
        path: The file, which the caller holds with `exclusive`.
        records: Its format.
        images: This run's, in order.
        options: The settings that affect the results. Resuming requires the same ones.
        resume: Keep the existing results, including those of images outside this run.
        overwrite: Replace a file of another kind, and drop the results of other images.
    """

    def __init__(
        self,
        path: Path,
        records: RecordFormat,
        images: Iterable[Path],
        options: Mapping[str, Any],
        *,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        self._path, self._records, self._options = path.resolve(), records, to_json(options)
        self.draft = _draft_of(self._path)
        self._options_file = _options_of(self.draft)
        self._hidden_options = {key: options[key] for key in options.keys() - _RESUMABLE_OPTIONS}
        self._names = dict.fromkeys(_key(image) for image in images)
        self._keeps_others = resume or not overwrite
        self._earlier = _by_name(_read_own(path, records, overwrite))
        self._drafted = self._read_draft(overwrite)
        changed, self._outdated = self._compare_options()
        if changed and resume and not self._drafted:
            raise OptionError(
                f"{path} was made with other options ({', '.join(changed)}): give those again, or "
                "leave out --resume to do every image anew"
            )
        others = self._earlier | _by_name(self._drafted)
        for key, record in () if resume or overwrite else others.items():
            if key not in self._names and not record.failed and Path(key).exists():
                raise OptionError(
                    f"{path} has the result of {record.name}, which this run would lose: give "
                    "--resume to add to the file, or --overwrite to replace it"
                )

    def _compare_options(self) -> tuple[list[str], set[str]]:
        """Return the changed options, and the images whose results used other options."""
        good = {key for key, record in self._earlier.items() if not record.failed}
        try:
            noted = orjson.loads(_options_of(self._path).read_bytes())
        except (OSError, ValueError):  # The results were moved here without their options file.
            return [], set()
        now = self._hidden_options
        changed = [key for key in sorted(now) if good and noted["options"].get(key) != now[key]]
        return changed, good if changed else set(noted["outdated"])

    def _read_draft(self, overwrite: bool) -> list[SavedResult]:
        drafted: list[SavedResult] = []
        if not self.draft.exists():
            return drafted
        with self.draft.open("rb") as stream:
            with suppress(ValueError):  # A run that was killed may end in half a line.
                drafted.extend(self._records.read(stream))
            stream.seek(0)
            has_header = stream.read(len(header := self._records.header.encode())) == header
            stream.seek(drafted[-1].end if drafted else len(header) * has_header)
            is_whole = b"\n" not in stream.read() and (has_header or not drafted)
        is_same = (
            not self._options_file.exists() or self._options_file.read_bytes() == self._options
        )
        if is_whole and (is_same or not drafted):
            return drafted
        if not overwrite:
            raise OptionError(
                f"{self.draft} is from an interrupted run with other options: finish that run "
                "with --resume, or give --overwrite to discard it"
            )
        return []

    def finished(self, images: Iterable[Path]) -> Iterator[tuple[Path, SavedResult]]:
        """Yield the images whose saved result is at least as new as the image file."""
        # An interrupted run has already copied into its draft any results that it meant to keep.
        source = self.draft if self._drafted else self._path
        # The last record of a killed run may lack some of its faces.
        records = _by_name(self._drafted[:-1]) if self._drafted else self._earlier
        outdated = () if self._drafted else self._outdated
        written = source.stat().st_mtime if records else 0
        for image in images:
            record = None if _key(image) in outdated else records.get(_key(image))
            with suppress(OSError):
                if record and record.is_current and image.stat().st_mtime <= written:
                    yield image, record

    @property
    def is_interrupted(self) -> bool:
        """Whether `finished` gives a draft's results, whose options are known to be the same."""
        return bool(self._drafted)

    def holds(self, record: SavedResult, text: str) -> bool:
        """Whether `record` has exactly this text in the finished file."""
        return b"".join(self._texts([(self._path, record)])) == text.encode()

    @contextmanager
    def appending(self, taken_over: Iterable[SavedResult]) -> Iterator[TextIO]:
        """Open the draft for new results. A new draft starts with copies of `taken_over`."""
        is_new = not self._drafted
        write_atomically(self._options_file, self._options)
        try:
            with self.draft.open("ab") as raw:
                raw.truncate(0 if is_new else self._drafted[-1].end)
                if is_new:
                    raw.write(self._records.header.encode())
                    raw.writelines(self._texts((self._path, record) for record in taken_over))
            with self.draft.open("a", encoding="utf-8", newline="") as stream:
                yield stream
        except BaseException:
            if self.draft.exists() and self.draft.stat().st_size <= len(self._records.header):
                self._discard_draft()
            raise

    def finish(self) -> int:
        """Put the draft in the file's place. Returns how many results an earlier run gave."""
        if not self._path.exists() and not self._drafted:
            publish(self.draft, self._path)
            self._note_options([])
            return 0
        with self.draft.open("rb") as stream:
            drafted = list(self._records.read(stream))
        chosen = {key: (self._path, record) for key, record in self._earlier.items()}
        for key, record in _by_name(drafted).items():
            if not record.failed or key not in chosen or chosen[key][1].failed:
                chosen[key] = self.draft, record
        others = [key for key in chosen if key not in self._names and not chosen[key][1].failed]
        kept = [chosen[key] for key in (*self._names, *others * self._keeps_others)]
        if self._holds_something() and all(record.failed for record in drafted):
            kept = [(self._path, record) for record in self._earlier.values()]
        elif kept == [(self.draft, record) for record in drafted]:
            publish(self.draft, self._path)
        else:
            with replacing(self._path) as merged, merged.open("wb") as stream:
                stream.write(self._records.header.encode())
                stream.writelines(self._texts(kept))
        earlier = [record for source, record in kept if source == self._path and not record.failed]
        self._note_options(earlier)
        return len(earlier)

    def _note_options(self, earlier: Iterable[SavedResult]) -> None:
        """Record the options, and which of the `earlier` results were made with other ones."""
        outdated = sorted(self._outdated.intersection(absolute(each.name) for each in earlier))
        noted = {"options": self._hidden_options, "outdated": outdated}
        write_atomically(_options_of(self._path), orjson.dumps(noted, option=orjson.OPT_SORT_KEYS))
        self._discard_draft()

    def _holds_something(self) -> bool:
        if self._earlier:
            return not all(record.failed for record in self._earlier.values())
        return self._path.exists() and self._path.stat().st_size > 0

    def _texts(self, records: Iterable[tuple[Path, SavedResult]]) -> Iterator[bytes]:
        with ExitStack() as stack:
            streams = {}
            for source, record in records:
                if source not in streams:
                    streams[source] = stack.enter_context(source.open("rb"))
                streams[source].seek(record.start)
                yield self._records.renew(streams[source].read(record.end - record.start), record)

    def _discard_draft(self) -> None:
        self.draft.unlink(missing_ok=True)
        self._options_file.unlink(missing_ok=True)


@contextmanager
def written_whole(
    out: Path | None, records: RecordFormat, overwrite: bool = False
) -> Iterator[TextIO]:
    """Open a stream whose results will replace the whole file. Its header is already written."""
    if out is None or is_stream(out):
        with opened(out, records) as stream:
            yield stream
        return
    with exclusive(out):
        _read_own(out, records, overwrite)
        draft = _draft_of(out.resolve())
        # Of two interrupted runs, the one that got further is kept.
        writing = draft.with_name(f".{draft.name}") if draft.exists() else draft
        try:
            with opened(writing, records) as stream:
                yield stream
            publish(writing, out.resolve())
            draft.unlink(missing_ok=True)
        except BaseException:
            least = len(records.header) if writing == draft else draft.stat().st_size
            if writing.exists() and writing.stat().st_size > least:
                writing.replace(draft)
            else:
                writing.unlink(missing_ok=True)
            raise


@contextmanager
def opened(out: Path | None, records: RecordFormat) -> Iterator[TextIO]:
    """Open `out`, or else standard output, and write the header."""
    if out is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with out.open("w", encoding="utf-8", newline="") if out else nullcontext(sys.stdout) as stream:
        stream.write(records.header)
        yield stream


def _read_own(path: Path, records: RecordFormat, overwrite: bool) -> list[SavedResult]:
    """Read the results in `path`. A file of another kind is an error, unless `overwrite`."""
    try:
        with path.open("rb") as stream:
            return list(records.read(stream))
    except FileNotFoundError:
        return []
    except ValueError as reason:
        if overwrite:
            return []
        raise OptionError(
            f"{path} exists already, and {reason}: choose another --out, or give --overwrite"
        ) from None


def _by_name(records: Iterable[SavedResult]) -> dict[str, SavedResult]:
    """Map each image to its last successful result, or else to its last failure."""
    last: dict[str, SavedResult] = {}
    for record in records:
        key = absolute(record.name)
        if not record.failed or key not in last or last[key].failed:
            last[key] = record
    return last


def _key(image: Path) -> str:
    return absolute(printable(image))


def _options_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.options")


def _draft_of(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.unfinished")

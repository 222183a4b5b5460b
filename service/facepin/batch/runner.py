"""Aligns many images on this machine's cores, as `facepin align` does."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
from tqdm import tqdm

from facepin.batch.box_table import boxes_of, images_named, read_box_table
from facepin.batch.formats import ResultFormat
from facepin.batch.job import Corners, FileAligner, file_result
from facepin.batch.outputs import Destinations, ImageOutputs
from facepin.batch.record import Entry, Record, digest
from facepin.batch.result_file import ResultFile, opened
from facepin.errors import FacepinError, OptionError
from facepin.io.atomic import is_stream, write_atomically
from facepin.io.guard import Guard
from facepin.io.paths import absolute, find_images
from facepin.pipeline.boxes import BoxFormat
from facepin.pipeline.result import FileResult
from facepin.threads import Item, Outcome, map_in_order


@dataclass(slots=True)
class Totals:
    faces: int = 0
    failed: int = 0
    skipped: int = 0  # Images that were done already.
    kept: int = 0  # Earlier results, of images that failed or were not in this run.


@dataclass
class Runner:
    """One run over many images.

    Attributes:
        worker: The models and options.
        images: Maps each image to its boxes in the table, or to None if it has no row.
        wanted: Where each image's own files go.
        guard: Knows the inputs, and whether --overwrite was given.
        resume: Skip the images that have all their results and files.
        threads: By default, one for each core.
        quiet: Show no progress.
    """

    worker: FileAligner
    images: Mapping[Path, Corners | None]
    wanted: Destinations
    guard: Guard
    resume: bool = False
    threads: int | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        self._settings = self.worker.settings(self.wanted.crops, self.wanted.framing)
        # Boxes count as part of each input, so that changing them is like changing the image.
        self._boxes = [self._settings.pop(name) for name in ("boxes", "box_format", "box_units")]
        self._outputs = ImageOutputs(self.images, self.worker.aligner, self.wanted)
        self._record: Record | None = None
        self._file: ResultFile | None = None

    def run(self, form: ResultFormat, out: Path | None) -> Totals:
        """Align the images, and write the results to .pts files, `out` or standard output."""
        cv2.setNumThreads(1)
        if folder := self.wanted.pts:
            self.guard.claim(folder, Path.exists, folder=True)
            record = self._record = Record(folder / "pts")
            pending = self._pending()
            with record.appending() as add:
                totals = self._align(pending, lambda entry, _: add(entry))
            record.keep_only(entries[-1] for entries in record.entries.values())
            return totals
        if out is None or is_stream(out):
            pending = self._pending()
            with opened(out, form) as stream:
                self.quiet |= stream.isatty()
                return self._align(pending, lambda _, result: stream.write(form.lines(result)))
        file = self._file = ResultFile(out, form, self.images, self.guard, self.resume)
        file.check(self._settings)
        self._record, pending = file.record, self._pending()
        with file.appending(pending) as append:
            totals = self._align(pending, append)
        totals.kept = file.finish()
        return totals

    def _entry(self, image: Path) -> Entry:
        return Entry.of(image, (self.images[image], self._boxes), self._settings)

    def _earlier(self, now: Entry, image: Path) -> Entry | None:
        """Return the entry of the image's present result or labels, if it has any."""
        if self._file:
            saved = self._file.saved.get(now.source)
            return saved.entry if saved else None
        entries = self._record and self._record.entries.get(now.source)
        return entries[-1] if entries and image in self._outputs.existing else None

    def _is_done(self, image: Path) -> bool:
        """Whether the image's result and files all exist, and were made from it as it is now."""
        now, existing = self._entry(image), self._outputs.existing.get(image, [])
        if earlier := self._earlier(now, image):
            # Labels stay whichever model made them, so that a better one can label the rest.
            has_settings = self.wanted.pts or earlier.settings == now.settings
            faces = earlier.faces if has_settings and earlier.has_input_of(now) else None
        else:  # Labels that are not in the record may have been made by hand.
            faces = sum(path.suffix == ".pts" for path in existing) or None
        paths = self._outputs.paths(image, faces or 0)
        if earlier and len(earlier.files) < len(paths):
            return False  # The last run made no drawing or crops, so any that exist may be stale.
        return faces is not None and set(paths) <= set(existing)

    def _pending(self) -> list[Path]:
        """Return the images to align. Without --resume, a file in the way stops the run here."""

        def check(image: Path) -> None:
            now, files = self._entry(image), None
            if not all(self._is_own(now, path) for path in self._outputs.existing[image]):
                # Another run may have made the very same files. A failure is reported later.
                with suppress(FacepinError, OSError):
                    located = self.worker.locate(image.read_bytes(), self.images[image])
                    files = self._outputs.make(image, located)
            if files is not None:
                self._check_files(image, now, files)

        if not (self.resume or self.guard.overwrite):
            existing = self._outputs.existing
            list(map_images(check, existing, "checking files", self.threads, hidden=self.quiet))
        # What an interrupted run has finished is kept even without --resume.
        skippable = self.images if self.resume else self._file.drafted() if self._file else ()
        done = set(filter(self._is_done, skippable))
        return [image for image in self.images if image not in done]

    def _is_own(self, now: Entry, path: Path) -> bool:
        """Whether the file is just as a run with these settings wrote it for this image."""
        entries = self._record.entries.get(now.source, []) if self._record else []
        hashes = [each for e in entries if not e.changes(now.settings) for each in e.files]
        return bool(hashes) and digest(path.read_bytes()) in hashes

    def _check_files(self, image: Path, now: Entry, files: Mapping[Path, bytes]) -> None:
        for path in [*files, *self._outputs.existing.get(image, [])]:
            self.guard.check(path, lambda p: p.read_bytes() == files.get(p) or self._is_own(now, p))

    def _require_no_loss(self, image: Path, now: Entry, faces: int) -> None:
        earlier = self._earlier(now, image)
        if self.guard.overwrite or not earlier:
            return
        if self._file and self._file.saved[now.source].is_corrected:
            raise OptionError("its result was corrected by hand: give --overwrite to replace it")
        # Fewer faces are to be expected of a new image, or of new boxes.
        is_new = earlier.stamp != now.stamp or self.images[image] is not None or self._boxes[0]
        if faces < (earlier.faces or 0) and (earlier.changes(now.settings) or not is_new):
            raise OptionError(
                f"this run finds {faces} faces where there were {earlier.faces}: give --overwrite "
                "to replace them"
            )

    def _align_one(self, image: Path) -> tuple[Entry, FileResult]:
        now = self._entry(image)
        try:
            located = self.worker.locate(image.read_bytes(), self.images[image])
            files, faces = self._outputs.make(image, located), len(located.result["faces"])
            self._require_no_loss(image, now, faces)
            self._check_files(image, now, files)
            # The first face's file is written last, so if it exists then all the others do too.
            for path, content in reversed(files.items()):
                if not (path.is_file() and path.read_bytes() == content):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(path, content)
            for path in set(self._outputs.existing.get(image, [])) - files.keys():
                path.unlink(missing_ok=True)
        except (FacepinError, OSError) as error:
            return now, file_result(image, error)
        now.faces, now.files = faces, [digest(content) for content in files.values()]
        return now, file_result(image, located.result)

    def _align(self, pending: list[Path], save: Callable[[Entry, FileResult], object]) -> Totals:
        totals = Totals(skipped=len(self.images) - len(pending))
        for entry, result in map_images(
            self._align_one, pending, "", self.threads, hidden=self.quiet
        ):
            if "error" in result:
                totals.failed += 1
                detail = result["error"]["detail"].removeprefix(f"{result['file']}: ")
                tqdm.write(f"facepin: {result['file']}: {detail}", sys.stderr)
            if "error" not in result or not self.wanted.pts:
                save(entry, result)
            totals.faces += entry.faces or 0
        return totals


def map_images(
    function: Callable[[Item], Outcome],
    images: Collection[Item],
    title: str = "",
    threads: int | None = None,
    *,
    hidden: bool = False,
) -> Iterator[Outcome]:
    """Map over images on threads, in order, and show a progress bar unless `hidden` is set."""
    outcomes = map_in_order(function, images, threads)
    # With disable=None, tqdm shows the bar only on a terminal, which keeps it out of log files.
    disable = hidden or None
    yield from tqdm(outcomes, title, len(images), leave=False, unit=" images", disable=disable)


def list_images(
    paths: Sequence[Path], table_file: Path | None, box_format: BoxFormat, wanted: Destinations
) -> tuple[dict[Path, Corners | None], list[str]]:
    """Return the images with their boxes, and the names in the table that match no image.

    If `paths` is empty, the images are those that the table names.
    """
    if not paths and not table_file:
        raise OptionError("name some images or folders, or a table of boxes with --boxes")
    table = read_box_table(table_file, box_format) if table_file else {}
    folder = table_file.parent if table_file else Path()
    found = find_images(paths) if paths else images_named(table, folder)
    once = {absolute(i): i for i in found if not (wanted.has_made(i) and paths and i not in paths)}
    if not once:
        raise OptionError(f"no images in {', '.join(map(str, paths or [folder]))}")
    boxes, unmatched = boxes_of(once.values(), table, folder)
    return {image: boxes.get(image) for image in once.values()}, unmatched

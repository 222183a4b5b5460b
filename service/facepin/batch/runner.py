"""Aligns many images on this machine's cores, as `facepin align` does."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any, TextIO

import cv2
import numpy as np
from tqdm import tqdm

from facepin.batch.box_table import boxes_of, images_named, read_box_table
from facepin.batch.job import Corners, FileAligner, file_result
from facepin.batch.outputs import Destinations, ImageOutputs
from facepin.batch.records import RecordFormat, SavedResult
from facepin.batch.result_file import ResultFile, opened
from facepin.errors import FacepinError, OptionError
from facepin.io.atomic import exclusive, is_stream
from facepin.io.paths import absolute, find_images
from facepin.pipeline.boxes import BoxFormat, corners_of
from facepin.pipeline.result import FileResult
from facepin.threads import Item, Outcome, map_in_order


@dataclass(slots=True)
class Totals:
    faces: int = 0
    failed: int = 0
    skipped: int = 0  # Images that were done already.
    kept: int = 0  # Earlier results, of images that failed or were not in this run.


@dataclass(slots=True)
class Runner:
    """One run over many images. It checks for conflicts before it changes any file.

    Attributes:
        worker: The models and options.
        images: Maps each image to its boxes in the table, or to None if it has no row.
        wanted: Where each image's own files go.
        resume: Skip the images that have all their results and files.
        overwrite: Replace files that differ from this run's.
        threads: By default, one for each core.
        quiet: Show no progress.
    """

    worker: FileAligner
    images: Mapping[Path, Corners | None]
    wanted: Destinations
    resume: bool = False
    overwrite: bool = False
    threads: int | None = None
    quiet: bool = False

    def run(self, records: RecordFormat | None, out: Path | None) -> Totals:
        """Align the images, and write `records`, if any, to `out` or standard output."""
        cv2.setNumThreads(1)
        outputs = ImageOutputs(self.images, self.worker.aligner, self.wanted, self.overwrite)
        if records is None:
            done = {i for i in self.images if self.resume and outputs.is_complete(i, None)}
            return self._align(self._checked(outputs, done), outputs)
        if out is None or is_stream(out):
            pending = self._checked(outputs, ())
            with opened(out, records) as stream:
                return self._align(pending, outputs, records, stream)
        with exclusive(out):
            options = self.worker.settings(self.wanted.crops, self.wanted.framing)
            file = ResultFile(
                out, records, self.images, options, resume=self.resume, overwrite=self.overwrite
            )
            finished = {
                image: record
                for image, record in file.finished(self.images if self.resume else ())
                if outputs.is_complete(image, len(record.boxes)) and self._has_boxes(image, record)
            }
            self._require_same_options(file, finished, outputs, records)
            pending = self._checked(outputs, finished)
            with file.appending(finished.values()) as stream:
                totals = self._align(pending, outputs, records, stream)
            totals.kept = file.finish()
        return totals

    def _require_same_options(
        self,
        file: ResultFile,
        finished: Mapping[Path, SavedResult],
        outputs: ImageOutputs,
        records: RecordFormat,
    ) -> None:
        """Align a few finished images again, and refuse to resume if their results differ."""

        def is_repeated(image: Path, record: SavedResult) -> bool:
            located = self.worker.locate(image.read_bytes(), self.images[image])
            outputs.make(image, located)
            return file.holds(record, records.lines(file_result(record.name, located.result)))

        # One match is enough, since the user may have corrected the other results by hand.
        trials = [(image, record) for image, record in finished.items() if len(record.boxes)][:3]
        if trials and not file.is_interrupted and not any(starmap(is_repeated, trials)):
            raise OptionError(
                f"the result of {trials[0][1].name} was made with another model or other options: "
                "give those again, or leave out --resume to do every image anew"
            )

    def _has_boxes(self, image: Path, record: SavedResult) -> bool:
        """Whether an earlier result is for the boxes that the image is given now."""
        options, rows = self.worker.options, self.images[image]
        options = options if rows is None else options.with_boxes(rows)
        if options.boxes is None:
            return True
        given: Any = [corners_of(b.values, b.format or options.box_format) for b in options.boxes]
        if options.box_units == "relative":
            try:
                given = self.worker.pipeline.prepare(image.read_bytes(), options).boxes
            except (FacepinError, OSError):
                return False
        now, earlier = (
            {*map(tuple, np.array(boxes, np.float32).tolist())} for boxes in (given, record.boxes)
        )
        return earlier <= now if options.min_score else earlier == now

    def _checked(self, outputs: ImageOutputs, done: Collection[Path]) -> list[Path]:
        """Return the images to align, after checking that no existing file would change."""

        def check(image: Path) -> None:
            try:
                files = outputs.make(
                    image, self.worker.locate(image.read_bytes(), self.images[image])
                )
            except (FacepinError, OSError):
                return  # It will fail again, and be reported then.
            outputs.check(image, files)

        pending = [image for image in self.images if image not in done]
        if not self.overwrite:
            doubtful = list(filter(outputs.existing, pending))
            list(map_images(check, doubtful, "checking files", self.threads, hidden=self.quiet))
        return pending

    def _align(
        self,
        pending: list[Path],
        outputs: ImageOutputs,
        records: RecordFormat | None = None,
        stream: TextIO | None = None,
    ) -> Totals:
        def align(image: Path) -> FileResult:
            try:
                located = self.worker.locate(image.read_bytes(), self.images[image])
                outputs.save(image, outputs.make(image, located))
            except (FacepinError, OSError) as error:
                return file_result(image, error)
            return file_result(image, located.result)

        totals = Totals(skipped=len(self.images) - len(pending))
        hidden = self.quiet or bool(stream and stream.isatty())
        for result in map_images(align, pending, "", self.threads, hidden=hidden):
            if records and stream:
                stream.write(records.lines(result))
            totals.faces += len(result.get("faces", ()))
            if "error" in result:
                totals.failed += 1
                detail = result["error"]["detail"].removeprefix(f"{result['file']}: ")
                tqdm.write(f"facepin: {result['file']}: {detail}", sys.stderr)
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

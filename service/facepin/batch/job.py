"""Aligns one image of a batch. `align`, `bulk` and the trainer's `predict` share this code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import orjson

from facepin.aligner import Aligner
from facepin.derived.crops import Framing
from facepin.errors import BoxError, FacepinError, describe
from facepin.io.paths import printable
from facepin.pipeline.locator import Locator, open_detector
from facepin.pipeline.options import AlignOptions
from facepin.pipeline.pipeline import Located, Pipeline
from facepin.pipeline.result import Alignment, Failure, FileResult, to_json

Corners = Sequence[Sequence[float]]


@dataclass(frozen=True, slots=True)
class JobOptions:
    """A job's settings. Models are given by name, so that this can be sent to another machine."""

    model: str | None
    detector: str | None
    options: AlignOptions
    has_table: bool = False


class FileAligner:
    """Loads a job's models, and raises at once any error that every image would otherwise raise."""

    def __init__(self, job: JobOptions) -> None:
        self.options, self.aligner = job.options, Aligner(job.model)
        # A model with unknown points that is given boxes may not be a face model, so it gets the
        # face detector only if the user names one.
        is_face = self.aligner.has_face_scheme or self.aligner.card.is_face
        is_boxed_object = not is_face and (job.has_table or job.options.boxes)
        detector = None if is_boxed_object and not job.detector else open_detector(job.detector)
        self.pipeline = Pipeline([self.aligner], detector)
        locator = Locator(self.aligner, detector, job.options)
        self._needs_row = job.options.boxes is None and not locator.can_search
        if self._needs_row and not job.has_table:
            locator.require_search()
        if job.options.include or job.options.min_score:
            trial = job.options.with_boxes([(0, 0, 7, 7)])
            self.pipeline.align(np.zeros((8, 8), np.uint8), trial)

    def locate(self, data: bytes, boxes: Corners | None) -> Located:
        """Align an encoded image. `boxes` come from the table, or are None if it has no row."""
        if boxes is None and self._needs_row:
            raise BoxError(
                "the table of boxes has no row for this image: add one, or name a --detector"
            )
        options = self.options if boxes is None else self.options.with_boxes(boxes)
        return self.pipeline.locate(self.pipeline.prepare(data, options))

    def settings(
        self, crops: Path | str | None = None, framing: Framing | None = None
    ) -> dict[str, Any]:
        """Return every setting that affects the results, as a later run will read it from JSON."""
        detector = self.pipeline.detector
        settings = dict(self.options) | {
            "model": self.aligner.model.checksum,
            "detector": detector and detector.checksum,
            "crops": crops and printable(crops),
            "framing": crops and framing and framing.arguments,
        }
        return dict(orjson.loads(to_json(settings)))


def file_result(file: Path | str, outcome: Alignment | FacepinError | OSError) -> FileResult:
    if isinstance(outcome, Exception):
        code = outcome.code if isinstance(outcome, FacepinError) else "file-error"
        error = Failure(code=code, detail=printable(describe(outcome)))
        return {"file": printable(file), "error": error}
    return cast(FileResult, {"file": printable(file), **outcome})

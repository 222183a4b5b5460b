"""What to do to each image of a batch, in the same way on one machine and on many."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from facepin.aligner import Aligner
from facepin.derived.crops import Framing
from facepin.errors import BoxError, FacepinError, describe
from facepin.io.paths import printable
from facepin.model.bundled import find_model
from facepin.model.container import stored_checksum
from facepin.pipeline.locator import Locator, NoDetectorError, open_detector
from facepin.pipeline.options import AlignOptions
from facepin.pipeline.pipeline import Located, Pipeline
from facepin.pipeline.result import Alignment, Failure, FileResult

Corners = Sequence[Sequence[float]]


@dataclass(frozen=True, slots=True)
class JobOptions:
    """Only names and options, so that it can be sent to another machine."""

    model: str | None
    detector: str | None
    options: AlignOptions
    has_table: bool = False


class FileAligner:
    """A job's models, loaded. What would fail for every image fails here, once."""

    def __init__(self, job: JobOptions) -> None:
        self._model = job.model
        self.options, self.aligner = job.options, Aligner(job.model)
        # Boxes for a model of unknown points may well be around something other than faces.
        is_boxed_object = not self.aligner.has_face_scheme and (job.has_table or job.options.boxes)
        detector = None if is_boxed_object and not job.detector else open_detector(job.detector)
        self.pipeline = Pipeline([self.aligner], detector)
        can_search = Locator(self.aligner, detector, job.options).can_search
        self._needs_row = job.options.boxes is None and not can_search
        if self._needs_row and not job.has_table:
            raise NoDetectorError
        if job.options.include or job.options.min_score:
            trial = job.options.with_boxes([(0, 0, 7, 7)])
            self.pipeline.align(np.zeros((8, 8), np.uint8), trial)

    def locate(self, data: bytes, boxes: Corners | None) -> Located:
        """`boxes` are the image's rows in the table, if it has any."""
        if boxes is None and self._needs_row:
            raise BoxError(
                "the table of boxes has no row for this image: add one, or name a --detector"
            )
        options = self.options if boxes is None else self.options.with_boxes(boxes)
        return self.pipeline.locate(self.pipeline.prepare(data, options))

    def settings(self, crops: Path | str | None, framing: Framing) -> dict[str, Any]:
        """All that decides the results. A later run goes on from them only under the same."""
        model, detector = find_model(self._model or self.aligner.name), self.pipeline.detector
        return dict(self.options) | {
            "model": stored_checksum(model),
            "detector": detector and detector.checksum,
            "crops": crops and printable(crops),
            "framing": crops and framing.arguments,
        }


def file_result(file: Path | str, outcome: Alignment | FacepinError | OSError) -> FileResult:
    if isinstance(outcome, Exception):
        code = outcome.code if isinstance(outcome, FacepinError) else "file-error"
        error = Failure(code=code, detail=printable(describe(outcome)))
        return {"file": printable(file), "error": error}
    return cast(FileResult, {"file": printable(file), **outcome})

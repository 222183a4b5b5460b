"""The state and steps that the routes share, and the loading of models at start-up."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import Any, cast, get_args

from fastapi import Request, Response
from starlette.requests import HTTPConnection

from facepin.aligner import Aligner
from facepin.derived.crops import Framing
from facepin.detection import Detector
from facepin.engine.jit import compile_deferred
from facepin.errors import LimitError, ModelError
from facepin.http.context import RequestContext, context_of, disconnect_probe
from facepin.http.errors import ClientGoneError, NotReadyError, SlowClientError
from facepin.http.parsing import Upload, parse_single
from facepin.http.processes import ProcessGroup
from facepin.http.queue import Reservation, WorkQueue
from facepin.http.settings import ServiceSettings
from facepin.http.telemetry import Log, Metrics
from facepin.imaging import ImageLimits, read_header
from facepin.imaging.encode import Format, encode_image
from facepin.model.bundled import bundled_names
from facepin.model.card import TERMS, TermsError
from facepin.pipeline.locator import open_detector
from facepin.pipeline.options import AlignOptions, Options, TrackOptions, parse_as
from facepin.pipeline.pipeline import Job, Located, Pipeline
from facepin.pipeline.result import offered_includes
from facepin.tracking.tracker import FramePipeline

_SAMPLE_BOX = [178, 74, 270, 172]  # The face in the sample photo.


@dataclass(slots=True)
class Service:
    """Everything that a route needs. Each server process has one."""

    settings: ServiceSettings
    pipeline: Pipeline
    queue: WorkQueue
    metrics: Metrics
    group: ProcessGroup

    async def handle_upload(
        self, request: Request, respond: Callable[[Upload, Reservation], Awaitable[Response]]
    ) -> Response:
        """Admit a request, read its body into memory, and return what `respond` makes of it."""
        watch, headers = context_of(request).watch, dict(request.scope["headers"])
        declared_size = int(headers.get(b"content-length", 0))
        self._check_body_size(declared_size)
        self.queue.admit(declared_size)
        with Reservation(self.queue, disconnect_probe(request), watch) as reservation:
            try:
                upload = Upload(
                    headers.get(b"content-type", b"").decode("latin-1"),
                    request.scope["query_string"].decode("latin-1"),
                    await self._read_body(request, reservation),
                )
                watch.lap("read")
                response = await respond(upload, reservation)
            except asyncio.CancelledError:  # uvicorn cancels requests when `drain_timeout` expires.
                raise NotReadyError("the service shut down before it could answer") from None
            # The response stays in memory until the client reads it, so it must fit in the queue.
            reservation.set_bytes(len(response.body))
            return response

    async def _read_body(self, request: Request, reservation: Reservation) -> bytes:
        # Joining a list of chunks would need twice the memory of writing them to a buffer.
        body, more = io.BytesIO(), True
        try:
            async with asyncio.timeout(self.settings.read_timeout):
                while more:
                    message = await request.receive()
                    if message["type"] == "http.disconnect":
                        raise ClientGoneError("the client left while sending")
                    chunk, more = message["body"], message["more_body"]
                    self._check_body_size(body.tell() + len(chunk))
                    reservation.add_bytes(len(chunk))
                    body.write(chunk)
        except TimeoutError:
            raise SlowClientError(
                f"the body did not arrive in time; the limit (read_timeout) is "
                f"{self.settings.read_timeout:g} seconds"
            ) from None
        return body.getvalue()

    def _check_body_size(self, size: int) -> None:
        if size > (limit := self.settings.max_body_bytes):
            raise LimitError(
                f"the body is too large; the limit (max_body_bytes) is {limit:,} bytes"
            )

    def options(self, kind: type[Options], values: dict[str, Any]) -> Options:
        """Validate option values. Too many boxes are rejected first, since validation is slow."""
        boxes = values.get("boxes")
        if isinstance(boxes, list) and len(boxes) > 4:  # Four items may be one box's numbers.
            self.pipeline.check_face_count(len(boxes))
        return parse_as(kind, values)

    def prepare(self, upload: Upload, kind: type[AlignOptions], *, colour: bool = False) -> Job:
        """Parse a request for one image into a job with its estimated cost."""
        image, values = parse_single(upload, self.settings)
        return self.pipeline.prepare(image, self.options(kind, values), colour=colour)

    def locate(self, job: Job, context: RequestContext, reservation: Reservation) -> Located:
        """Run a job, and record its result in `context` for the log and metrics."""
        located = self.pipeline.locate(job, context.watch, reservation.check)
        context.results.append(located.result)
        return located


def service_of(connection: HTTPConnection) -> Service:
    return cast(Service, connection.app.service)


def load_pipeline(settings: ServiceSettings, log: Log) -> Pipeline:
    """Load and warm up the models and the detector that the settings name, and log their terms."""
    aligners = []
    for source in dict.fromkeys(settings.model or bundled_names()):
        try:
            aligner = Aligner(source, commercial_only=settings.commercial_only)
        except TermsError:
            if settings.model:
                raise
            continue
        aligners.append(aligner)
        _log_terms(log, "model", aligner)
    if not aligners:
        wanted = " that allows commercial use" if settings.commercial_only else ""
        raise ModelError(f"this installation has no bundled model{wanted}: give one with --model")
    if detector := open_detector(settings.detector, settings.commercial_only):
        _log_terms(log, "detector", detector)
    _warm_up(Pipeline(aligners, detector))
    limits = ImageLimits(settings.max_pixels, settings.max_scans)
    return Pipeline(aligners, detector, limits, settings.max_boxes)


def _warm_up(pipeline: Pipeline) -> None:
    """Run every kind of job once, so that no request has to compile a kernel or import a module.

    Either would stall the event loop, and with it the health probes.
    """
    photo = (files("facepin") / "samples" / "astronaut.jpg").read_bytes()
    for name, aligner in pipeline.aligners.items():
        values = {"model": name, "include": offered_includes(aligner), "effort": "best"}
        options = parse_as(AlignOptions, values | {"boxes": [_SAMPLE_BOX]})
        located = pipeline.locate(pipeline.prepare(photo, options))
        # The second frame follows the face of the first, and runs the detector if there is one.
        video = parse_as(TrackOptions, values | {"min_score": 0, "detect_every": 1})
        frames = FramePipeline(pipeline, video)
        for boxes in (options.boxes, None):
            frames.locate(frames.prepare(photo, boxes))
        if aligner.is_ibug68:
            for crop, kind in product(located.crops(Framing()), get_args(Format)):
                read_header(encode_image(crop.image, kind))
    compile_deferred()  # This covers the kernels that only a rare input needs.


def _log_terms(log: Log, kind: str, loaded: Aligner | Detector) -> None:
    name, card = loaded.name, loaded.card
    message = f"loaded the {kind} {name}; {TERMS[card.commercial_use]}"
    fields: dict[str, Any] = {kind: name, "version": loaded.version, "licence": card.licence}
    fields["commercial_use"] = card.commercial_use
    log.event(message, "info" if card.commercial_use else "warning", **fields)

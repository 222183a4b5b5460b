"""The routes that return landmarks as JSON: /align and /align/batch."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from fastapi import Request, Response

from facepin.errors import FacepinError, LimitError
from facepin.http.context import RequestContext, context_of
from facepin.http.errors import ClientGoneError, describe_error
from facepin.http.parsing import Upload, decode_base64, parse_batch
from facepin.http.queue import Executor, Reservation
from facepin.http.service import Service, service_of
from facepin.pipeline.options import AlignOptions
from facepin.pipeline.pipeline import Job
from facepin.pipeline.result import to_json

# Each result in a batch is in memory three times: as objects, as JSON, and in the joined response.
_RESULT_COPIES = 3


async def align(request: Request) -> Response:
    """Find the landmarks of each face in an image.

    Send the image in a form, as base64 in JSON, or as the whole body. Options may also go in the
    query, as in `?box=178,74,270,172&include=pose`.
    """
    service, context = service_of(request), context_of(request)

    async def respond(upload: Upload, reservation: Reservation) -> Response:
        job = await reservation.parse(partial(service.prepare, upload, AlignOptions))
        body = await reservation.work(job, partial(_align, service, context, reservation, job))
        return Response(body, media_type="application/json")

    return await service.handle_upload(request, respond)


def _align(service: Service, context: RequestContext, reservation: Reservation, job: Job) -> bytes:
    body = to_json(service.locate(job, context, reservation).result)
    context.watch.lap("encode")
    return body


async def align_batch(request: Request) -> Response:
    """Align many images. Each gets a result or an error, in order."""
    service, context = service_of(request), context_of(request)

    async def respond(upload: Upload, reservation: Reservation) -> Response:
        prepare = partial(_prepare_batch, service, upload)
        items = await reservation.parse(prepare, service.queue.medium)
        parts = [
            each if isinstance(each, bytes) else to_json({"error": describe_error(each, context)})
            for each in await _BatchRunner(service, context, reservation).run(items)
        ]
        return Response(b'{"results":[%b]}' % b",".join(parts), media_type="application/json")

    return await service.handle_upload(request, respond)


def _prepare_batch(service: Service, upload: Upload) -> list[Job | FacepinError]:
    """Return a job for each image, or the error that rejects that image alone."""
    common, items = parse_batch(upload, service.settings)
    pipeline = service.pipeline
    # An invalid common option or an unknown model fails the whole batch.
    pipeline.aligner(service.options(AlignOptions, common).model)
    prepared: list[Job | FacepinError] = []
    faces, seconds, limit = 0, 0.0, service.settings.max_work_seconds
    for item in items:
        try:
            image = item.pop("image", None)
            options = service.options(AlignOptions, common | item)
            faces += options.face_count or 0
            data = image if isinstance(image, bytes) else decode_base64(image)
            job = pipeline.prepare(data, options)
            service.queue.check_cost(job)
            if seconds + job.seconds > limit:
                raise LimitError(
                    "with this image, the batch would take too long; the limit (max_work_seconds) "
                    f"is {limit:g}: send it again in another request"
                )
            seconds += job.seconds
            prepared.append(job)
        except FacepinError as error:
            prepared.append(error.with_traceback(None))
        pipeline.check_face_count(faces)
    return prepared


@dataclass(slots=True)
class _BatchRunner:
    """Queues a batch one image per worker thread at a time, so other requests run in between."""

    service: Service
    context: RequestContext
    reservation: Reservation
    # By the image's position in the batch: its JSON or its error, and its number of faces.
    outcomes: dict[int, bytes | FacepinError] = field(default_factory=dict)
    face_counts: dict[int, int] = field(default_factory=dict)

    async def run(self, items: list[Job | FacepinError]) -> list[bytes | FacepinError]:
        queue, settings = self.service.queue, self.service.settings
        jobs = {index: job for index, job in enumerate(items) if isinstance(job, Job)}
        lane = queue.large if queue.large in map(queue.lane_for, jobs.values()) else queue.medium
        self.reservation.set_seconds(sum(job.seconds for job in jobs.values()))
        sizes = sorted(job.decoded_bytes for job in jobs.values())
        self.reservation.add_bytes(sum(sizes[-settings.threads :]))
        waiting = iter(jobs.items())
        await asyncio.gather(*(self._work_through(waiting, lane) for _ in range(settings.threads)))
        too_many = LimitError(
            "with the faces of this image, the batch has too many; the limit (max_boxes) is "
            f"{settings.max_boxes:,}: send it again in another request"
        )
        # Apply the limit on faces in the batch's order, so that thread timing cannot affect it.
        totals = accumulate(self.face_counts.get(index, 0) for index in jobs)
        for index, faces in zip(jobs, totals, strict=True):
            if faces > settings.max_boxes:
                self.outcomes[index] = too_many
        return [self.outcomes[i] if isinstance(item, Job) else item for i, item in enumerate(items)]

    async def _work_through(self, waiting: Iterator[tuple[int, Job]], lane: Executor) -> None:
        for index, job in waiting:
            if sum(self.face_counts.values()) > self.service.settings.max_boxes:
                return
            # Each image has its own context, because a stopwatch is not thread-safe.
            own = RequestContext(self.context.request_id)
            running = self.reservation.run(lane, partial(self._align, own, job), job)
            outcome = self.outcomes[index] = await running
            self.context.watch.add(own.watch)
            self.context.results += own.results
            if isinstance(outcome, bytes):
                self.face_counts[index] = len(own.results[0]["faces"])
                self.reservation.add_bytes(len(outcome) * _RESULT_COPIES, force=True)

    def _align(self, own: RequestContext, job: Job) -> bytes | FacepinError:
        own.watch.lap("queue")
        try:
            self.reservation.check()
            return _align(self.service, own, self.reservation, job)
        except ClientGoneError:
            raise
        except FacepinError as error:
            return error.with_traceback(None)

"""Landmarks as JSON, for one image or for many."""

import asyncio
from functools import partial
from itertools import accumulate

from fastapi import Request, Response

from facepin.errors import FacepinError, LimitError
from facepin.http.errors import ClientGoneError, describe_error
from facepin.http.request.body import with_upload
from facepin.http.request.context import RequestContext, context_of
from facepin.http.request.encodings import load_base64
from facepin.http.request.forms import Upload, read_batch
from facepin.http.server.executors import Executor
from facepin.http.server.queue import Reservation
from facepin.http.service import Service, service_of
from facepin.pipeline.options import AlignOptions
from facepin.pipeline.pipeline import Job
from facepin.pipeline.result import to_json

_RESULT_BYTES_PER_JSON_BYTE = 3  # The objects, their JSON, and its copy in the whole answer.


async def align(request: Request) -> Response:
    """Find the landmarks of each face in an image.

    Send the image as the body with options in the query, as a form, or as base64 in JSON.
    """
    service, context = service_of(request), context_of(request)

    async def answer(upload: Upload, reservation: Reservation) -> Response:
        job = await reservation.parse(partial(service.prepare, upload, AlignOptions))
        body = await reservation.work(job, partial(_align, service, context, reservation, job))
        return Response(body, media_type="application/json")

    return await with_upload(request, answer)


def _align(service: Service, context: RequestContext, reservation: Reservation, job: Job) -> bytes:
    result = service.pipeline.locate(job, context.watch, reservation.check).result
    context.results.append(result)
    body = to_json(result)
    context.watch.lap("encode")
    return body


async def align_batch(request: Request) -> Response:
    """Align many images. Each gets a result or an error, in order."""
    service, context = service_of(request), context_of(request)

    async def answer(upload: Upload, reservation: Reservation) -> Response:
        prepare = partial(_prepare_batch, service, upload)
        items = await reservation.parse(prepare, service.queue.medium)
        parts = [
            to_json({"error": describe_error(outcome, context)})
            if isinstance(outcome, FacepinError)
            else outcome
            for outcome in await _Batch(service, context, reservation, items).run()
        ]
        return Response(b'{"results":[%b]}' % b",".join(parts), media_type="application/json")

    return await with_upload(request, answer)


def _prepare_batch(service: Service, upload: Upload) -> list[Job | FacepinError]:
    common, items = read_batch(upload, service.settings)
    pipeline = service.pipeline
    pipeline.aligner(service.options(AlignOptions, common).model)
    prepared: list[Job | FacepinError] = []
    faces, seconds, limit = 0, 0.0, service.settings.max_work_seconds
    for item in items:
        try:
            image = item.pop("image", None)
            options = service.options(AlignOptions, common | item)
            faces += options.face_count or 0
            data = image if isinstance(image, bytes) else load_base64(image)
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


class _Batch:
    """Runs an image at a time on each thread, so that other requests get turns in between."""

    def __init__(
        self,
        service: Service,
        context: RequestContext,
        reservation: Reservation,
        items: list[Job | FacepinError],
    ) -> None:
        self._service, self._context, self._reservation = service, context, reservation
        self._jobs = {index: job for index, job in enumerate(items) if isinstance(job, Job)}
        self._waiting = iter(self._jobs.items())
        # What an image gets if those before it have used up the faces that a request may have.
        self._too_many = LimitError(
            "with the faces of this image, the batch has too many; the limit (max_boxes) is "
            f"{service.settings.max_boxes:,}: send it again in another request"
        )
        self._outcomes: list[bytes | FacepinError] = [
            self._too_many if isinstance(item, Job) else item for item in items
        ]
        self._faces = [0] * len(items)

    async def run(self) -> list[bytes | FacepinError]:
        queue, jobs = self._service.queue, self._jobs.values()
        lane = queue.large if queue.large in map(queue.lane_for, jobs) else queue.medium
        self._reservation.book(sum(job.seconds for job in jobs))
        self._reservation.hold(sum(sorted(job.decoded_bytes for job in jobs)[-queue.threads :]))
        await asyncio.gather(*(self._take_turns(lane) for _ in range(queue.threads)))
        # Decided in order, so that it does not matter which thread finished first.
        for index, faces in enumerate(accumulate(self._faces)):
            if faces > self._service.settings.max_boxes and index in self._jobs:
                self._outcomes[index] = self._too_many
        return self._outcomes

    async def _take_turns(self, lane: Executor) -> None:
        for index, job in self._waiting:
            if sum(self._faces) > self._service.settings.max_boxes:
                return
            own = RequestContext(self._context.request_id)  # Threads cannot share a stopwatch.
            call = partial(self._align, own, job)
            outcome = await self._reservation.run(lane, call, job.working_bytes)
            self._context.watch.add(own.watch)
            self._context.results += own.results
            self._outcomes[index] = outcome
            if isinstance(outcome, bytes):
                self._faces[index] = len(own.results[0]["faces"])
                self._reservation.hold(len(outcome) * _RESULT_BYTES_PER_JSON_BYTE, force=True)

    def _align(self, own: RequestContext, job: Job) -> bytes | FacepinError:
        own.watch.lap("queue")
        try:
            self._reservation.check()
            return _align(self._service, own, self._reservation, job)
        except ClientGoneError:
            raise
        except FacepinError as error:
            return error.with_traceback(None)

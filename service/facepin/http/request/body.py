"""Reading an upload into memory, within the limits and a reservation in the queue."""

import asyncio
import io
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from starlette.types import Receive

from facepin.errors import LimitError
from facepin.http.errors import ClientGoneError, NotReadyError, SlowClientError
from facepin.http.request.context import context_of, is_gone
from facepin.http.request.forms import Upload
from facepin.http.server.queue import Reservation
from facepin.http.service import service_of
from facepin.http.settings import Settings


async def with_upload(
    request: Request, answer: Callable[[Upload, Reservation], Awaitable[Response]]
) -> Response:
    """Read the whole body, and have `answer` make the response with the request's reservation."""
    service, watch = service_of(request), context_of(request).watch
    headers = dict(request.scope["headers"])
    declared = int(headers.get(b"content-length", 0))
    _check_size(declared, service.settings)
    service.queue.admit(declared)
    with Reservation(service.queue, is_gone(request), watch) as reservation:
        try:
            upload = Upload(
                headers.get(b"content-type", b"").decode("latin-1"),
                request.scope["query_string"].decode("latin-1"),
                await _read_body(request.receive, reservation, service.settings),
            )
            watch.lap("read")
            response = await answer(upload, reservation)
        except asyncio.CancelledError:  # Only the end of the drain cancels a request.
            raise NotReadyError("the service shut down before it could answer") from None
        # The connection counts the answer from here on, so there must be room for it.
        reservation.resize(len(response.body))
        return response


async def _read_body(receive: Receive, reservation: Reservation, settings: Settings) -> bytes:
    body, size, more = io.BytesIO(), 0, True  # Joining chunks would need the memory twice.
    try:
        async with asyncio.timeout(settings.read_timeout):
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientGoneError("the client left while sending")
                chunk, more = message["body"], message["more_body"]
                size += len(chunk)
                _check_size(size, settings)
                reservation.resize(size)
                body.write(chunk)
    except TimeoutError:
        raise SlowClientError(
            f"the body did not arrive in time; the limit (read_timeout) is "
            f"{settings.read_timeout:g} seconds"
        ) from None
    return body.getvalue()


def _check_size(size: int, settings: Settings) -> None:
    if size > (limit := settings.max_body_bytes):
        raise LimitError(f"the body is too large; the limit (max_body_bytes) is {limit:,} bytes")

"""The WebSocket route for video: it receives frames, and sends tracked and smoothed faces."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import Field

from facepin.errors import BoxError, FacepinError, OptionError, excerpt
from facepin.http.auth import QUERY_KEY, check_origin
from facepin.http.context import RequestContext, context_of, disconnect_probe
from facepin.http.errors import OriginRefusedError, OverloadedError, describe_error, error_response
from facepin.http.parsing import decode_base64, parse_object, parse_query
from facepin.http.queue import Reservation, queue_full
from facepin.http.service import service_of
from facepin.pipeline.boxes import WrittenBox
from facepin.pipeline.options import AlignOptions, TrackOptions
from facepin.pipeline.pipeline import Job
from facepin.pipeline.result import Alignment, to_json
from facepin.tracking.tracker import FramePipeline

ROUTE = "/align/stream"
_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013  # WebSocket close codes.


class StreamOptions(TrackOptions):
    lossless: bool = Field(default=False, description="Slow the sender, and drop no frames")


@dataclass(slots=True)
class _Frame:
    index: int
    content: bytes | str | None  # An image file, JSON text, or None if the queue was full.
    time: float | None = None  # The client's timestamp, which is set when the JSON is parsed.

    @property
    def has_boxes(self) -> bool:
        # Look for the key without parsing the JSON. Base64 has no quotes, so it cannot match.
        return isinstance(self.content, str) and '"box' in self.content


class _LosslessReader:
    """Reads a frame only on demand, so that TCP flow control slows a faster sender down."""

    def __init__(self, websocket: WebSocket) -> None:
        self.dropped = 0
        self._websocket, self._indices = websocket, count()

    async def take(self) -> _Frame | None:
        """Return the next frame, or None once the client has disconnected."""
        message = await self._websocket.receive()
        if message["type"] == "websocket.disconnect":
            return None
        return _Frame(next(self._indices), message.get("text") or message.get("bytes") or b"")

    def close(self) -> None:
        pass


class _DroppingReader(_LosslessReader):
    """Reads frames as they arrive and drops all but the newest, so that latency stays low."""

    def __init__(self, websocket: WebSocket) -> None:
        super().__init__(websocket)
        self._service = service_of(websocket)
        self._waiting: deque[tuple[_Frame, Reservation]] = deque()
        self._changed = asyncio.Event()
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(lambda _: self._changed.set())

    async def take(self) -> _Frame | None:
        while not self._reader.done():
            if self._waiting:
                frame, reservation = self._waiting.popleft()
                reservation.release()
                return frame
            self._changed.clear()
            await self._changed.wait()
        return None

    def close(self) -> None:
        self._reader.cancel()
        for _, reservation in self._waiting:
            reservation.release()

    async def _read(self) -> None:
        # The frame is not assigned to a variable, which would keep it alive until the next arrives.
        while self._put(await super().take()):
            await asyncio.sleep(0)  # Let an idle session take this frame before the next is read.

    def _put(self, frame: _Frame | None) -> bool:
        if frame is None:
            return False
        # A frame with boxes is replaced only by a newer one with boxes, so at most two frames wait.
        while self._waiting and (not self._waiting[-1][0].has_boxes or frame.has_boxes):
            self._waiting.pop()[1].release()
            self.dropped += 1
            self._service.metrics.dropped_frames.inc()
        reservation = Reservation(self._service.queue)
        try:
            reservation.add_bytes(len(frame.content or b""))
        except OverloadedError:
            frame.content = None
        self._waiting.append((frame, reservation))
        self._changed.set()
        return True


class _StreamSession:
    """Tracks the faces of one WebSocket connection, one frame at a time."""

    def __init__(self, websocket: WebSocket) -> None:
        service = self._service = service_of(websocket)
        if service.queue.open_streams >= service.settings.per_process(service.settings.max_streams):
            raise OverloadedError("as many streams are open as max_streams allows")
        values = parse_query(websocket.scope["query_string"].decode("latin-1"), service.settings)
        values.pop(QUERY_KEY, None)
        options = service.options(StreamOptions, values)
        self._websocket, self._lossless = websocket, options.lossless
        self._pipeline = FramePipeline(service.pipeline, options)
        # The client's latest boxes, until a frame has used them to start tracks.
        self._pending_boxes: list[WrittenBox] | None = options.boxes

    async def run(self) -> None:
        frames = (_LosslessReader if self._lossless else _DroppingReader)(self._websocket)
        self._service.queue.open_streams += 1
        try:
            while await self._answer_next(frames):
                pass
        finally:
            self._service.queue.open_streams -= 1
            frames.close()

    async def _answer_next(self, frames: _LosslessReader) -> bool:
        if (frame := await frames.take()) is None:
            return False
        context, start = RequestContext(context_of(self._websocket).request_id), perf_counter()
        reply: dict[str, Any]
        try:
            status, reply = 200, {**await self._align(frame, context)}
        except FacepinError as error:
            reply = {"error": describe_error(error, context)}
            status = reply["error"]["status"]
        self._service.metrics.record(ROUTE, status, perf_counter() - start, context)
        time = {} if frame.time is None else {"time": frame.time}
        text = to_json({"frame": frame.index, **time, "dropped": frames.dropped, **reply}).decode()
        del frame, context, reply  # Free these now, since sending to a slow client may take long.
        if disconnect_probe(self._websocket)():
            return False
        with Reservation(self._service.queue) as reservation:
            reservation.add_bytes(len(text), force=True)
            await self._websocket.send_text(text)
        return True

    async def _align(self, frame: _Frame, context: RequestContext) -> Alignment:
        if frame.content is None:
            raise queue_full("max_queue_bytes")
        queue, watch, size = self._service.queue, context.watch, len(frame.content)
        probe = disconnect_probe(self._websocket)
        with Reservation(queue, probe, watch, backpressure=self._lossless) as reservation:
            if not self._lossless:  # A lossless stream's frame is still counted by its connection.
                reservation.add_bytes(size)
            try:
                prepare = partial(self._prepare, frame, frame.content)
                job = await reservation.parse(prepare, queue.lane_to_parse(size))
                await reservation.wait_for_room()
                locate = partial(self._pipeline.locate, job, watch, reservation.check)
                result = (await reservation.work(job, locate)).result
            except BoxError:
                # Discard invalid boxes. After any other error they are kept for the next frame.
                self._pending_boxes = None
                raise
        self._pending_boxes = None
        context.results.append(result)
        return result

    def _prepare(self, frame: _Frame, content: bytes | str) -> Job:
        if isinstance(content, str):
            values = parse_object(content.encode(), self._service.settings)
            image, time = values.pop("image", None), values.pop("time", None)
            if time is not None and not (type(time) in (int, float) and abs(time) < 2**63):
                raise OptionError("a frame's time must be a finite number")
            frame.time = time
            for key in values.keys() - {"boxes"}:
                raise OptionError(f"a frame has the keys image, boxes and time, not {excerpt(key)}")
            content = decode_base64(image)
            if values:
                self._pending_boxes = self._service.options(AlignOptions, values).boxes
        return self._pipeline.prepare(content, self._pending_boxes)


async def align_stream(websocket: WebSocket) -> None:
    service, context = service_of(websocket), context_of(websocket)
    try:
        check_origin(websocket, service.settings.cors_origins)
    except OriginRefusedError as refusal:
        return await websocket.send_denial_response(error_response(refusal, context))
    # Accept before the other checks, because a browser cannot read why a handshake was rejected.
    await websocket.accept()
    with suppress(WebSocketDisconnect):
        try:
            stream = _StreamSession(websocket)
        except FacepinError as error:
            problem = describe_error(error, context)
            service.metrics.record(ROUTE, problem["status"], 0, context)
            await websocket.send_json({"error": problem})
            is_temporary = isinstance(error, OverloadedError)
            await websocket.close(_TRY_AGAIN_LATER if is_temporary else _POLICY_VIOLATION)
        else:
            await stream.run()

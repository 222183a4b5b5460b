"""Video over a WebSocket: frames in, tracked and smoothed faces out."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import count
from time import perf_counter
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import Field

from facepin.errors import BoxError, FacepinError, OptionError, excerpt
from facepin.http.auth import QUERY_KEY, check_origin
from facepin.http.errors import (
    OriginRefusedError,
    OverloadedError,
    describe_error,
    error_response,
)
from facepin.http.request.context import RequestContext, context_of, is_gone
from facepin.http.request.encodings import load_base64
from facepin.http.request.forms import read_object, read_query
from facepin.http.server.queue import Reservation
from facepin.http.service import service_of
from facepin.pipeline.boxes import WrittenBox
from facepin.pipeline.options import AlignOptions, TrackOptions
from facepin.pipeline.pipeline import Job
from facepin.pipeline.result import Alignment, to_json
from facepin.tracking.tracker import FramePipeline

ROUTE = "/align/stream"
_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013


class StreamOptions(TrackOptions):
    lossless: bool = Field(default=False, description="Hold the sender back, and drop no frame")


@dataclass(slots=True)
class _Frame:
    index: int
    content: bytes | str | None  # An image, JSON, or None if there was no room for it.
    time: float | None = None  # Known once the JSON is read.

    @property
    def has_boxes(self) -> bool:
        return isinstance(self.content, str) and '"box' in self.content  # Base64 has no quotes.


class _EveryFrame:
    """Reads a frame only when it is wanted, so that TCP holds a faster sender back."""

    def __init__(self, websocket: WebSocket) -> None:
        self.dropped = 0
        self._websocket, self._indices = websocket, count()

    async def take(self) -> _Frame | None:
        """The next frame, or None once the client has left."""
        message = await self._websocket.receive()
        if message["type"] == "websocket.disconnect":
            return None
        return _Frame(next(self._indices), message.get("text") or message.get("bytes") or b"")

    def close(self) -> None:
        pass


class _NewestFrame(_EveryFrame):
    """Reads frames as fast as they come and keeps the newest, so that no queue can grow."""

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
        # No variable holds the frame, which would keep it in memory until the next one came.
        while self._put(await super().take()):
            await asyncio.sleep(0)  # An idle stream takes the frame before the next is read.

    def _put(self, frame: _Frame | None) -> bool:
        if frame is None:
            return False
        # Only newer boxes push out a frame with boxes, so at most two frames wait.
        while self._waiting and (not self._waiting[-1][0].has_boxes or frame.has_boxes):
            self._waiting.pop()[1].release()
            self.dropped += 1
            self._service.metrics.dropped_frames.inc()
        reservation = Reservation(self._service.queue)
        try:
            reservation.hold(len(frame.content or b""))
        except OverloadedError:
            frame.content = None
        self._waiting.append((frame, reservation))
        self._changed.set()
        return True


class _Stream:
    """One stream's tracks. It works on one frame at a time."""

    def __init__(self, websocket: WebSocket) -> None:
        service = self._service = service_of(websocket)
        if service.queue.streams >= service.settings.share(service.settings.max_streams):
            raise OverloadedError("as many streams are open as max_streams allows")
        values = read_query(websocket.scope["query_string"].decode("latin-1"), service.settings)
        values.pop(QUERY_KEY, None)
        options = service.options(StreamOptions, values)
        self._websocket, self._lossless = websocket, options.lossless
        self._pipeline = FramePipeline(service.pipeline, options)
        self._new_boxes: list[WrittenBox] | None = options.boxes

    async def run(self) -> None:
        frames = (_EveryFrame if self._lossless else _NewestFrame)(self._websocket)
        self._service.queue.streams += 1
        try:
            while await self._answer_next(frames):
                pass
        finally:
            self._service.queue.streams -= 1
            frames.close()

    async def _answer_next(self, frames: _EveryFrame) -> bool:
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
        del frame, context, reply  # Sending may have to wait for a slow reader.
        if is_gone(self._websocket)():
            return False
        with Reservation(self._service.queue) as reservation:
            reservation.hold(len(text), force=True)
            await self._websocket.send_text(text)
        return True

    async def _align(self, frame: _Frame, context: RequestContext) -> Alignment:
        if frame.content is None:
            raise OverloadedError("the queue is full: it holds as much as max_queue_bytes allows")
        queue, watch, size = self._service.queue, context.watch, len(frame.content)
        gone = is_gone(self._websocket)
        with Reservation(queue, gone, watch, patient=self._lossless) as reservation:
            if not self._lossless:  # Or the connection still counts it.
                reservation.hold(size)
            try:
                prepare = partial(self._prepare, frame, frame.content)
                job = await reservation.parse(prepare, queue.lane_to_parse(size))
                await reservation.wait_for_room()
                locate = partial(self._pipeline.locate, job, watch, reservation.check)
                result = (await reservation.work(job, locate)).result
            except BoxError:
                self._new_boxes = None  # Boxes outlive a bad image, but not a fault of their own.
                raise
        self._new_boxes = None
        context.results.append(result)
        return result

    def _prepare(self, frame: _Frame, content: bytes | str) -> Job:
        if isinstance(content, str):
            values = read_object(content.encode(), self._service.settings)
            image, time = values.pop("image", None), values.pop("time", None)
            if time is not None and not (type(time) in (int, float) and abs(time) < 2**63):
                raise OptionError("a frame's time must be a finite number")
            frame.time = time
            for key in values.keys() - {"boxes"}:
                raise OptionError(f"a frame has the keys image, boxes and time, not {excerpt(key)}")
            content = load_base64(image)
            if values:
                self._new_boxes = self._service.options(AlignOptions, values).boxes
        return self._pipeline.prepare(content, self._new_boxes)


async def align_stream(websocket: WebSocket) -> None:
    service, context = service_of(websocket), context_of(websocket)
    try:
        check_origin(websocket, service.settings.cors_origins)
    except OriginRefusedError as refusal:
        return await websocket.send_denial_response(error_response(refusal, context))
    # Accepted before the other checks, since a browser cannot read why a handshake was refused.
    await websocket.accept()
    # After an installation this compiles the smoother, which would hold up a lane or the loop.
    await asyncio.to_thread(import_module, "facepin.tracking.flow")
    with suppress(WebSocketDisconnect):
        try:
            stream = _Stream(websocket)
        except FacepinError as error:
            problem = describe_error(error, context)
            service.metrics.record(ROUTE, problem["status"], 0, context)
            await websocket.send_json({"error": problem})
            await websocket.close(
                _TRY_AGAIN_LATER if problem["status"] == 503 else _POLICY_VIOLATION
            )
        else:
            await stream.run()

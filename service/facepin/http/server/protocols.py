"""uvicorn's HTTP and WebSocket protocols, with the limits on time and memory that they lack.

They guard what the application cannot see: headers and frames that are still arriving, and
answers that wait for their reader.
"""

import asyncio
import math
import sys
from time import monotonic
from types import SimpleNamespace
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame

from facepin.http.request.context import IS_GONE_KEY
from facepin.http.server.queue import Reservation, WorkQueue

MAX_HEADER_BYTES = 256 * 2**10
_LAST_CALL = 1  # seconds


class Config(uvicorn.Config):
    """uvicorn hands it to each connection."""

    queue: WorkQueue
    read_timeout: float


class Connection(asyncio.Protocol):
    """Counts an answer until it is sent, and cuts off a reader that has stopped taking it."""

    config: Any
    transport: asyncio.Transport
    _answer: Reservation | None = None
    _unsent = 0
    _moved = 0.0  # When the reader last took something.

    def check(self, now: float) -> None:
        """Enforce the deadlines. One round over all connections costs less than their timers."""
        if self._answer is None and not self.transport.is_closing():
            return
        unsent = self.transport.get_write_buffer_size() + _unsent_in_kernel(self.transport)
        if unsent < self._unsent or not self._moved:
            self._moved = now
        self._unsent = unsent
        if now - self._moved > self.config.read_timeout:
            self.transport.abort()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._answer = Reservation(self.config.queue)
        self._answer.hold(self.transport.get_write_buffer_size(), force=True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._release_answer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._release_answer()
        super().connection_lost(exc)

    def _release_answer(self) -> None:
        if self._answer is not None:
            self._answer.release()
        self._answer, self._moved = None, 0


def _unsent_in_kernel(transport: asyncio.Transport) -> int:
    """Linux takes megabytes at a time, which would hide a slow reader's progress."""
    if sys.platform != "linux":
        return 0
    import fcntl
    import termios

    try:
        count = fcntl.ioctl(transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4))
    except (OSError, TypeError, ValueError):  # It has just closed.
        return 0
    return int.from_bytes(count, sys.byteorder)


class HttpConnection(Connection, HttpToolsProtocol):
    """Closes a connection that stalls in its headers, or in a body that was refused unread."""

    _read_by = math.inf
    _header_bytes: int | None = None  # While the headers are coming.
    _declined_head: bytes | None = None
    _in_body = _lingering = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._read_by = monotonic() + self.config.read_timeout
        self.app_state = {IS_GONE_KEY: transport.is_closing}  # Each request's scope gets a copy.

    def check(self, now: float) -> None:
        if now > self._read_by:
            self.transport.close()
        super().check(now)

    def data_received(self, data: bytes) -> None:
        if self._read_by == math.inf and self.cycle is not None and self.cycle.response_complete:
            self._read_by = monotonic() + self.config.read_timeout
        self._unset_keepalive_if_required()
        self._parse(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The headers exceed {MAX_HEADER_BYTES} bytes.")

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as upgrade:
                if self._should_upgrade():
                    return self.handle_websocket_upgrade()
                if self._declined_head is None:  # CONNECT, which the application refuses.
                    return
                data, self._declined_head = self._declined_head + data[upgrade.args[0] :], None
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _decline_upgrade(self) -> None:
        """Java and curl offer HTTP/2 unasked, and the parser then skips the request's body.

        So the head is parsed again, without the offer.
        """
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        self._declined_head = b"\r\n".join([*lines, b"", b""])

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def on_headers_complete(self) -> None:
        self._header_bytes, self._read_by, self._in_body = None, math.inf, True
        offered = self.parser.should_upgrade() and b"upgrade" in dict(self.headers)
        if offered and not self._should_upgrade():
            self._decline_upgrade()
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body = False
        if self._lingering:
            self.transport.close()
        elif self._declined_head is None:
            super().on_message_complete()
            if not self.pipeline:
                self.flow.resume_reading()  # Or it would not be noticed if the client left.

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        async def after_last_answer(*arguments: Any) -> None:
            await self.flow.drain()
            await app(*arguments)

        write, is_closing = self.transport.write, self.transport.is_closing
        cycle.transport = SimpleNamespace(write=write, is_closing=is_closing, close=self._close)
        # A second answer would wait behind the first, where nothing counts it.
        super()._start_asgi_task(cycle, after_last_answer if self.flow.write_paused else app)

    def _close(self) -> None:
        """Closing on a client that is still sending would reset it, before it reads its refusal."""
        if self._in_body and self.cycle.response_complete and not self.transport.is_closing():
            self._lingering, self._read_by = True, monotonic() + self.config.read_timeout
            self.transport.write_eof()
        else:
            self.transport.close()

    def shutdown(self) -> None:
        if self.cycle is None or self._header_bytes is not None:
            # A request is on its way: answer it, and then close.
            self.retire(within=0)
            self._read_by = monotonic() + _LAST_CALL
        elif self._in_body and self.cycle.response_complete:
            self._lingering, self._read_by = True, monotonic() + _LAST_CALL
        else:
            super().shutdown()


class StreamConnection(Connection, WebSocketsSansIOProtocol):
    """Counts the frames that a stream is receiving, and holds its sender back for want of room.

    A frame counts from its first byte until the application asks for the next one.
    """

    _arriving = _complete = _delivered = 0  # bytes
    _frame_by = math.inf
    _heard = _held_back = False

    def data_received(self, data: bytes) -> None:
        self._heard = True
        super().data_received(data)
        self._arriving = len(self.conn.reader.buffer) + (self.conn.current_size or 0)
        self._count()

    def handle_events(self) -> None:
        frames = [event for event in self.conn.events if isinstance(event, Frame)]
        super().handle_events()
        for frame in frames:
            frame.data = b""  # The parser keeps the last one for as long as the stream is idle.

    def send_receive_event_to_app(self) -> None:
        self._frame_by = math.inf
        self._complete += 0 if self.close_sent else sum(map(len, self.frames))
        super().send_receive_event_to_app()

    async def receive(self) -> Any:
        self._delivered = 0
        self._count()
        message: Any = await super().receive()
        self._delivered = len(message.get("bytes") or message.get("text") or "")
        self._complete = 0 if self.queue.empty() else self._complete - self._delivered
        self._count()
        return message

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._count()

    def _count(self) -> None:
        size = self._arriving + self._complete + self._delivered
        self.config.queue.frames.count(self, 0 if self.disconnected else size)

    def allow_reading(self, allowed: bool) -> None:
        self._held_back = not allowed or self.read_paused
        if self._held_back:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    @property
    def is_ahead(self) -> bool:
        return self._delivered > 0

    def check(self, now: float) -> None:
        if self._held_back or not self._arriving:
            self._frame_by = math.inf
        elif now > self._frame_by and not self.transport.is_closing():
            self.conn.fail(CloseCode.POLICY_VIOLATION, "a frame took longer than read_timeout")
            self.handle_parser_exception()
        else:
            self._frame_by = min(self._frame_by, now + self.config.read_timeout)
        super().check(now)

    def keepalive_timeout(self) -> None:
        """The answer to a ping waits behind the client's frames, which prove it alive as well."""
        if self._heard or self._held_back:
            self._heard = False
            self.pong_timer = self.loop.call_later(
                self.config.ws_ping_timeout, self.keepalive_timeout
            )
        else:
            super().keepalive_timeout()

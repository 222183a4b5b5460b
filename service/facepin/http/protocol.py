"""uvicorn's HTTP protocol, with the limits that it lacks on a request's headers."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 256 * 2**10
_LAST_CALL = 1  # seconds


def guarded_protocol(timeout: float) -> type[HttpToolsProtocol]:
    class GuardedProtocol(HttpToolsProtocol):
        """Closes a connection that stalls where the application cannot see it.

        That is before the end of the headers, or in a body that was refused unread.
        """

        _timer: asyncio.TimerHandle | None = None
        _header_bytes: int | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_timer()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_timer()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._header_bytes is not None:
                self._header_bytes += len(data)
                if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
                    self.send_400_response(f"The headers exceed {MAX_HEADER_BYTES} bytes.")

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._header_bytes = 0
            self._start_timer()

        def on_headers_complete(self) -> None:
            self._header_bytes = None
            self._stop_timer()
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            if self._timer is None and self.cycle is not None and self.cycle.response_complete:
                self._start_timer()
            super().on_body(body)

        def shutdown(self) -> None:
            if self.cycle is None or self._header_bytes is not None:
                # A request is on its way: answer it, and then close.
                self.retire(within=0)
                self._start_timer(_LAST_CALL)
            else:
                super().shutdown()

        def _start_timer(self, seconds: float = timeout) -> None:
            self._stop_timer()
            self._timer = self.loop.call_later(seconds, self.transport.close)

        def _stop_timer(self) -> None:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

    return GuardedProtocol

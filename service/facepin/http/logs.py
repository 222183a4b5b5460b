"""JSON lines on standard output. They hold no image, landmark, query or key."""

import logging
import sys
import threading
from collections import deque
from datetime import UTC, datetime

import orjson
from starlette.types import Scope

from facepin.http.exchange import Exchange

_WRITE_EVERY = 0.1  # seconds
_BACKLOG = 50_000  # lines; past it, the oldest are lost rather than requests held up


class Log(logging.Handler):
    """A thread writes the lines in bunches, so that no request waits for the log's reader."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[bytes] = deque(maxlen=_BACKLOG)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def event(self, message: str, level: str = "info", **fields: object) -> None:
        line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
        # A copy, because orjson's own bytes keep a buffer many times their size.
        self._lines.append(orjson.dumps(line, option=orjson.OPT_UTC_Z) + b"\n")

    def request(
        self, scope: Scope, route: str, status: int, seconds: float, exchange: Exchange
    ) -> None:
        details = {}
        if results := exchange.results:
            faces = sum([len(result["faces"]) for result in results])
            details = {"model": results[0]["model"], "faces": faces}
        if problems := exchange.problems:
            details |= {"error": problems[0]["code"], "detail": problems[0]["detail"]}
        self.event(
            "request",
            "info" if status < 400 else "error" if status == 500 else "warning",
            request_id=exchange.request_id,
            client=scope["client"] and scope["client"][0],
            method=scope.get("method", "GET"),
            route=route,
            status=status,
            duration_ms=round(seconds * 1000, 3),
            **details,
        )

    def emit(self, record: logging.LogRecord) -> None:
        """Take what libraries log, tracebacks included."""
        self.event(self.format(record), record.levelname.lower(), logger=record.name)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=2)
        super().close()

    def _write(self) -> None:
        # Not sys.stdout itself, whose lock Python needs in order to exit.
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            closing = False
            while not closing:
                closing = self._closing.wait(_WRITE_EVERY)
                output.write(b"".join([self._lines.popleft() for _ in range(len(self._lines))]))
                output.flush()

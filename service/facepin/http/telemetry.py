"""The service's log and Prometheus metrics, and the middleware that reports requests to both.

Neither ever holds an image, a landmark, a query string or an API key, and no metric label takes
its value from a client.
"""

import logging
import os
import platform
import random
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, cast

import orjson
import prometheus_client as prometheus
from prometheus_client import Metric, ProcessCollector, values
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facepin.http.context import CONTEXT_KEY, RequestContext
from facepin.http.queue import WorkQueue
from facepin.pipeline.pipeline import Pipeline

_LOG_FLUSH_SECONDS = 0.1
_MAX_BUFFERED_LINES = 20_000  # Beyond this the oldest lines are dropped, so logging never blocks.
_ATOMIC_WRITE_BYTES = 4096  # Writes of up to this size to a shared pipe are never interleaved.
_JSON_LINE = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE

# The upper bounds of the histograms' buckets.
_MICROSECONDS = (50, 100, 200, 300, 400, 500, 600, 800, 1000, 1500, 2000, 3000, 5000)
_SECONDS = (*(us / 1e6 for us in _MICROSECONDS), 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_PIXELS = (1e4, 1e5, 5e5, 1e6, 2.5e6, 5e6, 1.3e7, 2.5e7, 5.2e7, 1.2e8)
_SCORES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)

_REJECTION_CODES = ("overloaded", "limit-exceeded", "request-timeout", "bad-api-key")
_VALID_REQUEST_ID = re.compile(rb"[\w.:=;@/+-]{1,128}")
# W3C Trace Context: a version, a trace id, a parent id and flags. Version ff and ids of all zeros
# are invalid, and only versions after 00 may add fields.
_TRACEPARENT = re.compile(
    rb"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?"
)
_PROBE_ROUTES = {"/healthz", "/readyz", "/metrics"}


class Log(logging.Handler):
    """Writes one JSON object per line to standard output."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[dict[str, object]] = deque(maxlen=_MAX_BUFFERED_LINES)
        self._unwritten = bytearray()
        self._has_writer_thread = False

    def event(self, message: str, level: str = "info", **fields: object) -> None:
        line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
        self._lines.append(line)
        if not self._has_writer_thread:
            self._write()

    def request(
        self, scope: Scope, route: str, status: int, seconds: float, context: RequestContext
    ) -> None:
        """Write a request's line in the access log."""
        details = {}
        if results := context.results:
            faces = sum([len(result["faces"]) for result in results])
            details = {"model": results[0]["model"], "faces": faces}
        if problems := context.problems:
            details |= {"error": problems[0]["code"], "detail": problems[0]["detail"]}
        if trace_id := _trace_id(scope):
            details["trace_id"] = trace_id
        self.event(
            "request",
            "info" if status < 400 else "error" if status == 500 else "warning",
            request_id=context.request_id,
            client=scope["client"] and scope["client"][0],
            method=scope.get("method", "GET"),
            route=route,
            status=status,
            duration_ms=round(seconds * 1000, 3),
            **details,
        )

    def emit(self, record: logging.LogRecord) -> None:
        """Write a record from Python's `logging`, such as a library's warning or a traceback."""
        self.event(self.format(record), record.levelname.lower(), logger=record.name)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Write from a thread inside this block.

        A write to a full pipe blocks. On the event loop, a log collector that stopped reading
        would stall every request and probe, after about 260 lines with Linux's default pipe.
        """
        done = threading.Event()

        def keep_writing() -> None:
            while not done.wait(_LOG_FLUSH_SECONDS):
                self._write()
            self._write()

        writer = threading.Thread(target=keep_writing, name="log", daemon=True)
        self._has_writer_thread = True
        writer.start()
        try:
            yield
        finally:
            done.set()
            writer.join(timeout=2)
            self._has_writer_thread = writer.is_alive()

    def _write(self) -> None:
        # An error such as a full disk may be temporary, so unwritten lines stay for the next call.
        with suppress(OSError):
            while self._unwritten or self._lines:
                if len(self._unwritten) < _ATOMIC_WRITE_BYTES and self._lines:
                    # Encoding fails only for a file name that is not valid Unicode.
                    with suppress(orjson.JSONEncodeError):
                        self._unwritten += orjson.dumps(self._lines.popleft(), option=_JSON_LINE)
                    continue
                end = self._unwritten.rfind(b"\n", 0, _ATOMIC_WRITE_BYTES) + 1 or None
                # A blocked sys.stdout.write would hold a lock that Python needs in order to exit.
                del self._unwritten[: os.write(sys.stdout.fileno(), self._unwritten[:end])]


@contextmanager
def metrics_folder() -> Iterator[None]:
    """Create the temporary folder through which prometheus-client sums several processes."""
    # /dev/shm is in memory, and is writable even in a read-only container.
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with TemporaryDirectory(prefix="facepin-", dir=parent) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield


class Metrics:
    """One process's metrics. With several processes, each must create its own after forking."""

    def __init__(self, queue: WorkQueue, process_ids: Sequence[int], pipeline: Pipeline) -> None:
        self._queue, self._registry = queue, prometheus.CollectorRegistry()
        # Select single-process or multiprocess mode here. The library's own choice was made at
        # import, before `metrics_folder` set its environment variable.
        values.ValueClass, registry = values.MutexValue, cast(Any, self._registry)
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        if len(process_ids) > 1:
            # A constant process id saves the library a getpid() system call on every update.
            values.ValueClass = values.MultiProcessValue(partial(int, os.getpid()))  # type: ignore[no-untyped-call]
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            registry = None
        self._registry.register(_PerProcessCollector(process_ids))

        counter = partial(prometheus.Counter, namespace="facepin", registry=registry)
        histogram = partial(prometheus.Histogram, namespace="facepin", registry=registry)
        timer = partial(histogram, buckets=_SECONDS)
        by_route = ["route", "status"]
        # `labels` is cached because looking up a series costs more than updating it.
        self._requests = cache(counter("requests", "Requests and stream frames", by_route).labels)
        self._times = cache(timer("request_duration_seconds", "Time to answer", by_route).labels)
        self._stages = cache(timer("stage_duration_seconds", "Time by stage", ["stage"]).labels)
        self._errors = cache(counter("errors", "Errors, also within batches", ["cause"]).labels)
        self._rejections = counter("rejections", "Requests refused by a guard", ["reason"])
        self._faces = cache(counter("faces", "Faces aligned", ["model"]).labels)
        scores = histogram("face_score", "Scores of aligned faces", ["model"], buckets=_SCORES)
        self._scores = cache(scores.labels)
        self._pixels = histogram("image_pixels", "Sizes of aligned images", buckets=_PIXELS)
        self.dropped_frames = counter("dropped_frames", "Stream frames that were skipped")
        for reason in _REJECTION_CODES:
            self._rejections.labels(reason)

        any_gauge = partial(prometheus.Gauge, namespace="facepin", registry=registry)
        gauge = partial(any_gauge, multiprocess_mode="sum")
        self._streams = gauge("streams", "Open streams")
        self._depth = gauge("queue_depth", "Requests waiting or running", ["lane"])
        self._bytes = gauge("queue_bytes", "Memory held by requests")
        gauge("queue_depth_limit", "Limit on the requests in a lane").set(queue.max_depth)
        gauge("queue_limit_bytes", "Limit on the memory held by requests").set(queue.max_bytes)
        gauge("worker_threads", "Threads for medium and large jobs").set(2 * queue.settings.threads)

        info = partial(any_gauge, multiprocess_mode="max")
        build = info("build_info", "The running version", ["version", "python"])
        build.labels(version("facepin"), platform.python_version()).set(1)
        if detector := pipeline.detector:
            loaded = info("detector_info", "The loaded detector", ["detector", "detector_version"])
            loaded.labels(detector.name, detector.version).set(1)
        labels = ["model", "model_version", "method", "points", "commercial_use"]
        model = info("model_info", "Loaded models", labels)
        for name, aligner in pipeline.aligners.items():
            card = aligner.card
            terms = "unknown" if card.commercial_use is None else str(card.commercial_use).lower()
            model.labels(name, aligner.version, card.method, len(card.point_names), terms).set(1)
            self._faces(name)

    def record(self, route: str, status: int, seconds: float, context: RequestContext) -> None:
        """Count one request, or one frame of a stream."""
        self._requests(route, status).inc()
        self._times(route, status).observe(seconds)
        for stage, time in context.watch.stages.items():
            self._stages(stage).observe(time)
        for problem in context.problems:
            self._errors(problem["code"]).inc()
            if problem["code"] in _REJECTION_CODES:
                self._rejections.labels(problem["code"]).inc()
        for result in context.results:
            self._pixels.observe(result["image"]["width"] * result["image"]["height"])
            self._faces(result["model"]).inc(len(result["faces"]))
            for face in result["faces"]:
                if face["score"] is not None:
                    self._scores(result["model"]).observe(float(face["score"]))

    def publish(self) -> None:
        """Copy the queue's state into the gauges, where a scrape of any process can read it."""
        self._streams.set(self._queue.open_streams)
        self._bytes.set(self._queue.reserved_bytes + self._queue.frame_bytes)
        for lane in ("quick", "medium", "large"):
            self._depth.labels(lane).set(getattr(self._queue, lane).depth)

    def scrape(self) -> bytes:
        """Return the totals of all processes, in Prometheus's text format."""
        self.publish()
        return prometheus.generate_latest(self._registry)


class _PerProcessCollector(Collector):
    """Provides the standard process_* metrics, which multiprocess mode lacks, for each process."""

    def __init__(self, process_ids: Sequence[int]) -> None:
        self._process_ids = process_ids

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for number, process_id in enumerate(self._process_ids):
            for metric in ProcessCollector(pid=partial(int, process_id), registry=None).collect():
                empty = Metric(metric.name, metric.documentation, metric.type)
                family = families.setdefault(metric.name, empty)
                for sample in metric.samples:
                    family.add_sample(sample.name, {"process": str(number)}, sample.value)
        return iter(families.values())


class TelemetryMiddleware:
    """Gives each request an id and a Server-Timing header, and reports it to metrics and the log.

    It is plain ASGI, because Starlette's `BaseHTTPMiddleware` costs more than aligning a face.
    """

    def __init__(
        self, app: ASGIApp, metrics: Metrics, log: Log | None, timing_origins: list[str]
    ) -> None:
        self._app, self._metrics, self._log = app, metrics, log
        origins = ", ".join(timing_origins).encode()
        self._headers = [(b"x-content-type-options", b"nosniff")]
        self._headers += [(b"timing-allow-origin", origins)] if origins else []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = perf_counter()
        request_id = _request_id(scope)
        context = scope[CONTEXT_KEY] = RequestContext(request_id.decode())
        status = 101 if scope["type"] == "websocket" else 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if "status" in message:
                status = message["status"]
                stages = (*context.watch.stages.items(), ("total", perf_counter() - start))
                timing = ", ".join([f"{name};dur={time * 1000:.3f}" for name, time in stages])
                added = (b"x-request-id", request_id), (b"server-timing", timing.encode())
                message["headers"] = [*message["headers"], *self._headers, *added]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            seconds = perf_counter() - start
            # Label by the route's template. With the path, clients could create unlimited series.
            route = getattr(scope.get("route"), "path", "none")
            if status != 101:  # An accepted WebSocket is not counted: each of its frames is.
                self._metrics.record(route, status, seconds, context)
            if self._log and not (status == 200 and route in _PROBE_ROUTES):
                self._log.request(scope, route, status, seconds, context)


def _trace_id(scope: Scope) -> str | None:
    """Return the trace id in the request's `traceparent` header, if it has a valid one."""
    for name, value in scope["headers"]:
        if name == b"traceparent" and (valid := _TRACEPARENT.fullmatch(value)):
            return valid[1].decode()
    return None


def _request_id(scope: Scope) -> bytes:
    """Return the client's X-Request-ID if it is safe to log and echo, or else a random id."""
    for name, value in scope["headers"]:
        if name == b"x-request-id" and _VALID_REQUEST_ID.fullmatch(value):
            return bytes(value)
    return b"%032x" % random.getrandbits(128)

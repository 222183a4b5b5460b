"""Prometheus metrics. No label takes its value from a client."""

import platform
from functools import cache
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from facepin.http.exchange import Exchange
from facepin.http.workers import WorkQueue
from facepin.pipeline import Pipeline

_MILLISECONDS = (
    0.05,
    0.1,
    0.2,
    0.3,
    0.4,
    0.5,
    0.6,
    0.8,
    1,
    1.5,
    2,
    3,
    5,
    10,
    25,
    50,
    100,
    250,
    500,
)
_SECONDS = (*(round(bound / 1000, 5) for bound in _MILLISECONDS), 1, 2.5, 10)
_PIXELS = (1e4, 1e5, 5e5, 1e6, 2.5e6, 5e6, 1.3e7, 2.5e7, 5.2e7, 1.2e8)
_SCORES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_REJECTIONS = ("overloaded", "limit-exceeded", "request-timeout", "bad-api-key")


class Metrics:
    def __init__(self, pipeline: Pipeline, queue: WorkQueue) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        # `labels` costs more than observing does, so each series is looked up once.
        self._requests = cache(
            self._counter("requests", "Requests and stream frames", "route", "status").labels
        )
        self._durations = cache(
            self._histogram(
                "request_duration_seconds", "Time to answer", _SECONDS, "route", "status"
            ).labels
        )
        self._stages = cache(
            self._histogram("stage_duration_seconds", "Time by stage", _SECONDS, "stage").labels
        )
        self._errors = self._counter("errors", "Errors by cause, also within batches", "cause")
        self._rejections = self._counter("rejections", "Requests refused by a guard", "reason")
        self._faces = cache(self._counter("faces", "Faces aligned", "model").labels)
        self._scores = cache(
            self._histogram("face_score", "Scores of aligned faces", _SCORES, "model").labels
        )
        self._pixels = self._histogram("image_pixels", "Sizes of aligned images", _PIXELS)
        self.dropped_frames = self._counter("dropped_frames", "Stream frames that were skipped")
        self.streams = self._gauge("streams", "Open streams")
        for reason in _REJECTIONS:
            self._rejections.labels(reason)
        self._watch(queue)
        self._describe(pipeline)

    def record(self, route: str, status: int, seconds: float, exchange: Exchange) -> None:
        self._requests(route, status).inc()
        self._durations(route, status).observe(seconds)
        for stage, time in exchange.watch.stages.items():
            self._stages(stage).observe(time)
        for problem in exchange.problems:
            self._errors.labels(problem["code"]).inc()
            if problem["code"] in _REJECTIONS:
                self._rejections.labels(problem["code"]).inc()
        for result in exchange.results:
            self._pixels.observe(result["image"]["width"] * result["image"]["height"])
            self._faces(result["model"]).inc(len(result["faces"]))
            for face in result["faces"]:
                if face["score"] is not None:
                    self._scores(result["model"]).observe(float(face["score"]))

    def _watch(self, queue: WorkQueue) -> None:
        depth = self._gauge("queue_depth", "Requests waiting or at work", "lane")
        depth.labels("small").set_function(lambda: queue.small.depth)
        depth.labels("large").set_function(lambda: queue.large.depth)
        self._gauge("queue_bytes", "Memory held by requests").set_function(lambda: queue.held)
        self._gauge("queue_depth_limit", "The max_queue setting").set(queue.max_depth)
        self._gauge("queue_limit_bytes", "The max_queue_bytes setting").set(queue.max_bytes)
        self._gauge("worker_threads", "Workers in each lane").set(queue.threads)

    def _describe(self, pipeline: Pipeline) -> None:
        build = self._gauge("build_info", "The running version", "version", "python")
        build.labels(version("facepin"), platform.python_version()).set(1)
        models = self._gauge(
            "model_info", "The loaded models", "model", "method", "points", "commercial_use"
        )
        for name, aligner in pipeline.aligners.items():
            card = aligner.card
            terms = "unknown" if card.commercial_use is None else str(card.commercial_use).lower()
            models.labels(name, card.method, len(card.point_names), terms).set(1)
            self._faces(name)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, "facepin", registry=self.registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, "facepin", registry=self.registry)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(name, text, labels, "facepin", registry=self.registry, buckets=buckets)

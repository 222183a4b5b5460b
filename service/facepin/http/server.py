"""Starting the service, and stopping it without losing a request."""

import gc
import logging
import os
import signal
import socket
from types import FrameType

import cv2
import uvicorn

from facepin.http.app import create_app
from facepin.http.loading import load_pipeline
from facepin.http.logs import Log
from facepin.http.metrics import Metrics
from facepin.http.protocol import guarded_protocol
from facepin.http.service import Service
from facepin.http.workers import WorkQueue
from facepin.settings import PREFIX, Settings


def serve(settings: Settings) -> None:
    """The port opens only once every model is loaded and warm."""
    cv2.setNumThreads(1)
    log = Log()
    logging.basicConfig(handlers=[log], format="%(message)s")
    logging.captureWarnings(True)
    try:
        _warn_of_unknown_variables(log)
        pipeline = load_pipeline(settings, log)
        queue = WorkQueue(settings.threads, settings.max_queue, settings.max_queue_bytes)
        service = Service(settings, pipeline, queue, Metrics(pipeline, queue))
        server = _Server(service, log)
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family)
        host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
        log.event("ready", url=f"http://{host}:{listener.getsockname()[1]}", threads=queue.threads)
        # What exists now lives for good; collections need not walk through it.
        gc.freeze()
        # uvicorn raises the signal again once it has drained, which would be a failing exit.
        signal.signal(signal.SIGTERM, server.handle_exit)
        server.run([listener])
        log.event("stopped")
    finally:
        log.close()


class _Server(uvicorn.Server):
    def __init__(self, service: Service, log: Log) -> None:
        settings = service.settings
        config = uvicorn.Config(
            create_app(service, log),
            loop="asyncio" if os.name == "nt" else "uvloop",
            http=guarded_protocol(settings.read_timeout),
            ws="websockets-sansio",
            ws_max_size=settings.max_body_bytes,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            root_path=settings.root_path,
            forwarded_allow_ips=settings.forwarded_allow_ips,
            timeout_keep_alive=settings.keep_alive,
            timeout_lame_duck=settings.drain_delay,
            timeout_graceful_shutdown=settings.drain_timeout,
        )
        super().__init__(config)
        self._service = service
        self._log = log

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self._service.stopping:
            self._service.stopping = True
            self._log.event("stopping", signal=signal.Signals(sig).name)
        if sig == signal.SIGINT:
            self.config.timeout_lame_duck = 0  # Someone at a terminal has no gateway to wait for.
        super().handle_exit(sig, frame)


def _warn_of_unknown_variables(log: Log) -> None:
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower()
        if variable.startswith(PREFIX) and name not in Settings.model_fields:
            log.event(f"{variable} is not a setting; see facepin serve --help", "warning")

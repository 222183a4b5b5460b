"""Starting the service, and stopping it without losing a request."""

import asyncio
import gc
import logging
import os
import signal
import socket
from contextlib import nullcontext
from functools import partial
from time import monotonic
from typing import cast

import cv2
import uvicorn

from facepin.http.app import create_app
from facepin.http.server.listener import Acceptor, listen
from facepin.http.server.processes import ProcessGroup
from facepin.http.server.protocols import Config, Connection, HttpConnection, StreamConnection
from facepin.http.server.queue import WorkQueue
from facepin.http.service import Service, load_pipeline
from facepin.http.settings import Settings, unknown_variables
from facepin.http.telemetry.logs import Log
from facepin.http.telemetry.metrics import Metrics, metrics_folder

_HOUSEKEEPING_EVERY = 0.1  # seconds
_LONGEST_JOB = 300  # seconds; a thread that takes longer over one image is stuck


def serve(settings: Settings) -> None:
    """The port opens only once every model is loaded and warm."""
    cv2.setNumThreads(1)
    log = Log()
    logging.basicConfig(handlers=[log], format="%(message)s")
    logging.captureWarnings(True)
    for variable in unknown_variables():
        log.event(f"{variable} is not a setting; see facepin serve --help", "warning")
    keys = len(settings.api_keys)
    log.event("API keys are on" if keys else "API keys are off: anyone may call", api_keys=keys)
    pipeline = load_pipeline(settings, log)
    listeners = listen(settings.host, settings.port, settings.processes)
    host, port, *_ = listeners[0].getsockname()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    group = ProcessGroup(settings.processes, settings.stuck_timeout, log)

    def serve_one(number: int) -> None:
        listener = listeners.pop(number)
        for other in listeners:
            other.close()
        depth, size = settings.share(settings.max_queue), settings.share(settings.max_queue_bytes)
        work = settings.max_work_seconds, settings.max_work_bytes, settings.share(settings.threads)
        queue = WorkQueue(settings.threads, depth, size, *work)
        metrics = Metrics(queue, group.process_ids, pipeline)
        server = _Server(Service(settings, pipeline, queue, metrics, group), listener, log)
        if number == 0:
            log.event("ready", url=url, processes=settings.processes, threads=settings.threads)
        with log.in_background():
            server.run([])

    # What exists now lives for good. Collections would only unshare its memory.
    gc.freeze()
    with metrics_folder() if settings.processes > 1 else nullcontext():
        group.run(serve_one)
    log.event("stopped", signal=signal.Signals(group.stop_signal).name)


class _Server(uvicorn.Server):
    def __init__(self, service: Service, listener: socket.socket, log: Log) -> None:
        settings = service.settings
        config = Config(
            create_app(service, log),
            loop="asyncio:SelectorEventLoop" if os.name == "nt" else "uvloop",
            http=HttpConnection,
            ws=StreamConnection,
            ws_max_size=settings.max_body_bytes,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            root_path=settings.root_path,
            proxy_headers=bool(settings.forwarded_allow_ips),
            forwarded_allow_ips=settings.forwarded_allow_ips,
            timeout_keep_alive=settings.keep_alive,
            timeout_lame_duck=settings.drain_delay,
            timeout_graceful_shutdown=settings.drain_timeout,
        )
        config.queue, config.read_timeout = service.queue, settings.read_timeout
        super().__init__(config)
        self._service, self._group, self._listener = service, service.group, listener

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        protocol = partial(HttpConnection, self.config, self.server_state, {})
        self.servers.append(Acceptor(self._listener, protocol))  # type: ignore[arg-type]
        self._keep_house()

    def _keep_house(self) -> None:
        """Unlike `on_tick`, it goes on while the service drains."""
        asyncio.get_running_loop().call_later(_HOUSEKEEPING_EVERY, self._keep_house)
        if self._service.queue.longest_job < _LONGEST_JOB:
            self._group.beat()
        self._service.metrics.publish()
        now = monotonic()
        for connection in list(self.server_state.connections):
            cast(Connection, connection).check(now)

    async def on_tick(self, counter: int) -> bool:
        if self._group.is_broken():
            self._group.stop(signal.SIGINT)
        if self._group.stop_signal == signal.SIGINT:
            self.config.timeout_lame_duck = 0  # There is no gateway to wait for, or no point.
        return await super().on_tick(counter) or bool(self._group.stop_signal)

    def handle_exit(self, sig: int, frame: object) -> None:
        port_is_closed = self._listener.fileno() < 0
        self.force_exit = sig == signal.SIGINT and port_is_closed  # A second Ctrl-C.
        self._group.stop(sig)

"""Starting the server, accepting connections, and shutting down without losing a request."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from time import monotonic
from typing import cast

import cv2
import uvicorn

from facepin.http import protocols
from facepin.http.app import create_app
from facepin.http.processes import ProcessGroup
from facepin.http.queue import WorkQueue
from facepin.http.service import Service, load_pipeline
from facepin.http.settings import ServiceSettings, unknown_variables
from facepin.http.telemetry import Log, Metrics, metrics_folder

_BACKLOG = 2048  # The number of connections that may wait in the kernel to be accepted.
_ACCEPT_RETRY_SECONDS = 0.1
_HOUSEKEEPING_PERIOD_SECONDS = 0.1
_STUCK_JOB_SECONDS = 300  # A worker thread that spends longer on one image is considered hung.


def serve(settings: ServiceSettings) -> None:
    """Run the service until it is stopped. The port opens only after all models are warmed up."""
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

    def serve_in_process(number: int) -> None:
        listener = listeners.pop(number)
        for other in listeners:
            other.close()
        queue = WorkQueue(settings)
        metrics = Metrics(queue, group.process_ids, pipeline)
        server = _Server(Service(settings, pipeline, queue, metrics, group), listener, log)
        if number == 0:
            log.event("ready", url=url, processes=settings.processes, threads=settings.threads)
        with log.in_background():
            server.run([])

    # Exclude the objects loaded so far from garbage collection. A collection would write to them,
    # and each forked process would then get its own copy of their memory pages.
    gc.freeze()
    with metrics_folder() if settings.processes > 1 else nullcontext():
        group.run(serve_in_process)
    log.event("stopped", signal=signal.Signals(group.stop_signal).name)


def listen(host: str, port: int, count: int) -> list[socket.socket]:
    """Open `count` listening sockets on one port. The kernel spreads connections among them."""
    family, dual = socket.AF_INET6 if ":" in host else socket.AF_INET, host == "::"
    bind = partial(socket.create_server, family=family, backlog=_BACKLOG, dualstack_ipv6=dual)
    # Bind without SO_REUSEPORT first, so that this fails if another facepin has the port.
    exclusive = bind((host, port))
    if count == 1:
        return [exclusive]
    with exclusive:
        address = exclusive.getsockname()
    return [bind(address, reuse_port=True) for _ in range(count)]


class Acceptor:
    """Accepts all pending connections in each iteration of the event loop, and again on closing.

    It replaces uvloop's server, which accepts one connection per iteration. On a busy loop that
    leaves new connections, health probes among them, waiting in the kernel, where a shutdown
    resets them: of 200 connections that were waiting, uvloop's server answered 1, and this class
    answers all. uvicorn calls `close` and `wait_closed`, as on an `asyncio.Server`.
    """

    def __init__(self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._listener, self._protocol = listener, protocol
        self._loop = asyncio.get_running_loop()
        # The loop keeps only weak references to tasks, so these must be kept here.
        self._connecting: set[asyncio.Task[object]] = set()
        listener.setblocking(False)
        self._resume()

    def close(self) -> None:
        self._accept()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()

    async def wait_closed(self) -> None:
        """Return at once, since `close` leaves nothing to wait for."""

    def _resume(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        loop = self._loop
        for _ in range(_BACKLOG):
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            except OSError:  # The process is probably out of file descriptors, so retry later.
                loop.remove_reader(self._listener.fileno())
                loop.call_later(_ACCEPT_RETRY_SECONDS, self._resume)
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            task = loop.create_task(loop.connect_accepted_socket(self._protocol, connection))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)


class _Server(uvicorn.Server):
    """One process's uvicorn server. It stops together with the rest of its `ProcessGroup`."""

    def __init__(self, service: Service, listener: socket.socket, log: Log) -> None:
        settings = service.settings
        config = protocols.ServerConfig(
            create_app(service, log),
            loop="asyncio:SelectorEventLoop" if os.name == "nt" else "uvloop",
            http=protocols.HttpConnection,
            ws=protocols.StreamConnection,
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
        config.frame_buffers = protocols.FrameBuffers(service.queue)
        super().__init__(config)
        self._service, self._group, self._listener = service, service.group, listener

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        protocol = partial(protocols.HttpConnection, self.config, self.server_state, {})
        self.servers.append(Acceptor(self._listener, protocol))  # type: ignore[arg-type]
        self._housekeeping()

    def _housekeeping(self) -> None:
        """Periodically send the heartbeat, publish gauges and enforce connections' deadlines.

        It has its own timer because uvicorn stops calling `on_tick` during a graceful shutdown.
        """
        asyncio.get_running_loop().call_later(_HOUSEKEEPING_PERIOD_SECONDS, self._housekeeping)
        if self._service.queue.longest_job_seconds < _STUCK_JOB_SECONDS:
            self._group.heartbeat()
        self._service.metrics.publish()
        now = monotonic()
        for connection in list(self.server_state.connections):
            cast(protocols.Connection, connection).enforce_deadlines(now)

    async def on_tick(self, counter: int) -> bool:
        if self._group.has_dead_process():
            self._group.stop(signal.SIGINT)
        if self._group.stop_signal == signal.SIGINT:
            # After Ctrl-C or a failure, skip the delay that lets a gateway notice the shutdown.
            self.config.timeout_lame_duck = 0
        return await super().on_tick(counter) or bool(self._group.stop_signal)

    def handle_exit(self, sig: int, frame: object) -> None:
        # A second Ctrl-C, after the port has closed, stops waiting for requests to finish.
        self.force_exit = sig == signal.SIGINT and self._listener.fileno() < 0
        self._group.stop(sig)

"""The server's processes and their watchdog. They fork after the models load, and so share them."""

import math
import mmap
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from facepin.errors import FacepinError
from facepin.http.telemetry import Log

_WATCHDOG_PERIOD_SECONDS = 0.25
_FORCED_EXIT_SECONDS = 2
_FINISHED = -1  # Replaces the heartbeat count of a process that has stopped serving.


class ProcessGroup:
    """A parent process, number 0, and its forked children, all of which serve requests.

    When any of them gets a stop signal, dies or hangs, all of them stop.
    """

    def __init__(self, count: int, stuck_timeout: float, log: Log) -> None:
        # Shared int64 values: the stop signal, then each process's id and heartbeat count.
        shared = memoryview(mmap.mmap(-1, 8 * (1 + 2 * count))).cast("q")
        self._stop_signal, self.process_ids, self._beats = shared[:1], shared[1::2], shared[2::2]
        self._stuck_timeout, self._log = stuck_timeout, log
        self._children: dict[int, BaseProcess] = {}
        self._number = 0

    @property
    def stop_signal(self) -> int:
        """The last stop signal that any of the processes received, or 0."""
        return self._stop_signal[0]

    def stop(self, signal_number: int, frame: object = None) -> None:
        self._stop_signal[0] = signal_number

    def heartbeat(self) -> None:
        """Tell the watchdogs that this process is still responsive."""
        self._beats[self._number] += 1

    def has_dead_process(self) -> bool:
        """In the parent, tell whether a child has failed. In a child, whether the parent has."""
        if self._number == 0:
            return any(child.exitcode for child in self._children.values())
        return os.getppid() != self.process_ids[0]

    def run(self, serve: Callable[[int], None]) -> None:
        """Fork, and call `serve` in each process with its number. Start no thread before this."""
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, self.stop)

        def serve_in_child(number: int) -> None:
            self._number, self._children = number, {}
            self._serve(serve)
            _schedule_forced_exit(0)

        self.process_ids[0] = os.getpid()
        try:
            for number in range(1, len(self.process_ids)):
                fork = multiprocessing.get_context("fork")
                child = fork.Process(target=serve_in_child, args=[number])
                child.start()
                self._children[number] = child
            self._serve(serve)
        finally:
            self.stop(self.stop_signal or signal.SIGINT)
            for started in self._children.values():
                started.join()
        failures = [child.exitcode for child in self._children.values() if child.exitcode]
        _schedule_forced_exit(1 if failures else 0)
        if failures:
            raise FacepinError(f"one of the service's processes died, with status {failures[0]}")

    def _serve(self, serve: Callable[[int], None]) -> None:
        self.process_ids[self._number] = os.getpid()
        threading.Thread(target=self._watchdog, name="watchdog", daemon=True).start()
        try:
            serve(self._number)
        finally:
            self._beats[self._number] = _FINISHED

    def _watchdog(self) -> None:
        """Watch the heartbeats of this process, its parent and its children.

        It counts checks without a heartbeat rather than elapsed time, so that a suspended machine
        is not mistaken for a hung process.
        """
        watched = {0, self._number, *self._children}
        last_beats, missed = self._beats.tolist(), dict.fromkeys(watched, 0)
        while True:
            time.sleep(_WATCHDOG_PERIOD_SECONDS)
            beats = self._beats.tolist()
            for number in watched:
                missed[number] = missed[number] + 1 if beats[number] == last_beats[number] else 0
                if missed[number] == math.ceil(self._stuck_timeout / _WATCHDOG_PERIOD_SECONDS):
                    self._kill_if_stuck(number)
            last_beats = beats

    def _kill_if_stuck(self, number: int) -> None:
        """Kill a process whose heartbeat has stopped, unless it has simply finished or died."""
        is_self = number == self._number
        if number in self._children:
            if self._children[number].exitcode is not None:
                return
        elif self._beats[number] == _FINISHED or (not is_self and self.has_dead_process()):
            return
        self._log.event(f"process {number} is stuck, so the service stops", "error")
        self.stop(signal.SIGINT)
        if is_self:
            time.sleep(_WATCHDOG_PERIOD_SECONDS)  # Let the log's thread write that line.
            os._exit(1)
        os.kill(self.process_ids[number], signal.SIGKILL)


def _schedule_forced_exit(status: int) -> None:
    """End the process soon, since a normal exit would wait forever for a hung worker thread."""
    timer = threading.Timer(_FORCED_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()

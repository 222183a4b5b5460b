"""Sends requests at a steady rate, records the outcome of each, and never retries."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import NamedTuple

CONNECTIONS = 8
MOST_SECONDS = 300


class RequestOutcome(NamedTuple):
    status: int
    """0 if the connection broke."""
    seconds: float


@contextmanager
def steady_load(port, uploads, rate):
    """POSTs the (path, body) pairs in a cycle, `rate` a second, and yields the growing results."""
    outcomes, done, start = [], threading.Event(), time.monotonic()

    def keep_sending(first):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for number in range(first, rate * MOST_SECONDS, CONNECTIONS):
                if done.wait(start + number / rate - time.monotonic()):
                    return
                outcomes.append(_send(connection, *uploads[number % len(uploads)]))

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        senders = pool.map(keep_sending, range(CONNECTIONS))
        try:
            yield outcomes
        finally:
            done.set()
        list(senders)


def _send(connection, path, body):
    start = time.perf_counter()
    try:
        connection.request("POST", path, body)
        with connection.getresponse() as response:
            response.read()
        status = response.status
    except (OSError, http.client.HTTPException):
        connection.close()
        status = 0
    return RequestOutcome(status, time.perf_counter() - start)

"""What is noted about one request, or one video frame, for its headers, log line and metrics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from starlette.requests import HTTPConnection

from facepin.pipeline.locator import Stopwatch
from facepin.pipeline.result import Alignment

SCOPE_KEY = "facepin.context"
IS_GONE_KEY = "is_gone"


@dataclass(slots=True)
class RequestContext:
    request_id: str
    watch: Stopwatch = field(default_factory=Stopwatch)
    results: list[Alignment] = field(default_factory=list)
    problems: list[dict[str, Any]] = field(default_factory=list)


def is_gone(connection: HTTPConnection) -> Callable[[], bool]:
    """A test of whether the client has left, which any thread may call."""
    return cast("Callable[[], bool]", connection.scope["state"][IS_GONE_KEY])


def context_of(connection: HTTPConnection) -> RequestContext:
    context: RequestContext = connection.scope[SCOPE_KEY]
    return context

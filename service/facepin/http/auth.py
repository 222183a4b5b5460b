"""Access control: API keys, and the origin check for WebSockets."""

import hashlib
import hmac
from collections.abc import Collection, Iterable

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from facepin.http.context import context_of
from facepin.http.errors import KeyRefusedError, OriginRefusedError, error_response

# Only paths with these prefixes need a key. Probes, metrics and pages are open to all.
GUARDED_PATHS = ("/align", "/models")
QUERY_KEY = "api_key"


class ApiKeyMiddleware:
    def __init__(self, app: ASGIApp, keys: Iterable[str]) -> None:
        self._app = app
        self._digests = [_digest(key) for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"].removeprefix(scope["root_path"]).startswith(GUARDED_PATHS):
            connection = HTTPConnection(scope)
            if not self._is_valid(_offered_key(connection)):
                error = KeyRefusedError(
                    "send a valid API key, as 'X-API-Key: KEY' or 'Authorization: Bearer KEY'"
                )
                app = error_response(error, context_of(connection))
        await app(scope, receive, send)

    def _is_valid(self, key: str) -> bool:
        # Compare hashes of equal length, without an early exit, so that timing reveals no key.
        offered = _digest(key)
        return sum(hmac.compare_digest(offered, digest) for digest in self._digests) > 0


def check_origin(connection: HTTPConnection, allowed: Collection[str]) -> None:
    """Reject a WebSocket opened by another site's page. Browsers do not apply CORS to these."""
    headers = connection.headers
    origin = headers.get("origin")
    if origin is None or origin in allowed or "*" in allowed:
        return
    # Allow the service's own pages. A script cannot forge these two headers, and a gateway that
    # rewrites Host passes the original in X-Forwarded-Host.
    own_hosts = (headers.get(name, "").lower() for name in ("host", "x-forwarded-host"))
    if origin.lower().partition("://")[2] not in filter(None, own_hosts):
        raise OriginRefusedError("pages of this origin may not open a stream; see cors_origins")


def _offered_key(connection: HTTPConnection) -> str:
    if key := connection.headers.get("x-api-key"):
        return key
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    # A browser cannot set headers on a WebSocket, so there the key may be in the query string.
    is_stream = connection.scope["type"] == "websocket"
    return connection.query_params.get(QUERY_KEY, "") if is_stream else ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()

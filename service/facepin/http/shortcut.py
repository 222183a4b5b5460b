"""A way past FastAPI's layers for the busiest route. They cost as much as aligning a face."""

from fastapi import FastAPI, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from facepin.errors import FacepinError
from facepin.http.problems import answer_error


class Shortcut:
    """Calls one POST route's function directly; it must take a request and return a response."""

    def __init__(self, api: FastAPI, path: str) -> None:
        self._api = api
        [self._route] = [r for r in api.routes if isinstance(r, Route) and r.path == path]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route
        if scope["path"] != scope["root_path"] + route.path or scope.get("method") != "POST":
            return await self._api(scope, receive, send)
        scope["app"], scope["route"] = self._api, route
        request = Request(scope, receive)
        try:
            response = await route.endpoint(request)
        except Exception as error:
            await (await answer_error(request, error))(scope, receive, send)
            if not isinstance(error, FacepinError):
                raise  # The server logs it.
        else:
            await response(scope, receive, send)

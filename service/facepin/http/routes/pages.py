"""The demo page and the API docs. Their links are relative, so they work under a path prefix."""

import mimetypes
from collections.abc import Awaitable, Callable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import Request, Response

from facepin.derived import BLENDSHAPES, mesh_topology
from facepin.detection import DEFAULT_THRESHOLD
from facepin.pipeline.result import to_json

Page = Callable[[Request], Awaitable[Response]]
_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")


def pages() -> Iterator[tuple[str, Page]]:
    """Yield a (path, handler) pair for each file, so that no client's path reaches the disk."""
    static = files("facepin.http") / "static"
    for path, folder in (("/", "demo"), ("/docs", "docs")):
        yield path, _file(static / folder / "index.html")
        for file in (static / folder).iterdir():
            yield f"/static/{folder}/{file.name}", _file(file)
    yield "/static/demo/constants.json", _demo_constants
    yield "/sample.jpg", _file(files("facepin") / "samples" / "astronaut.jpg")
    for name in _SWAGGER_FILES:
        yield f"/static/swagger/{name}", _file(files("fastapi_swagger.resources") / name)


async def _demo_constants(request: Request) -> Response:
    """The package's own values that the demo page needs, so that the page holds no copy of them."""
    constants = {
        "threshold": DEFAULT_THRESHOLD,
        "blendshapes": BLENDSHAPES,
        "triangles": mesh_topology().triangles,
    }
    return Response(to_json(constants), media_type="application/json")


def _file(file: Traversable) -> Page:
    async def page(request: Request) -> Response:
        return Response(file.read_bytes(), media_type=mimetypes.guess_type(file.name)[0])

    return page

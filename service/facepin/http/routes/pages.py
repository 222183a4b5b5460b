"""The demo page and the API docs. Their links are relative, so they work under a path prefix."""

import mimetypes
from collections.abc import Awaitable, Callable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import Request, Response
from fastapi.openapi.docs import get_swagger_ui_html

Page = Callable[[Request], Awaitable[Response]]
_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon-32x32.png")


def pages() -> Iterator[tuple[str, Page]]:
    """Yield a (path, handler) pair for each file, so that no client's path reaches the disk."""
    demo = files("facepin.http") / "static" / "demo"
    yield "/", _file(demo / "index.html")
    yield "/sample.jpg", _file(files("facepin") / "samples" / "astronaut.jpg")
    for file in demo.iterdir():
        yield f"/static/demo/{file.name}", _file(file)
    yield "/docs", _docs
    for name in _SWAGGER_FILES:
        yield f"/static/swagger/{name}", _file(files("fastapi_swagger.resources") / name)


def _file(file: Traversable) -> Page:
    async def page(request: Request) -> Response:
        return Response(file.read_bytes(), media_type=mimetypes.guess_type(file.name)[0])

    return page


async def _docs(request: Request) -> Response:
    script, style, icon = (f"static/swagger/{name}" for name in _SWAGGER_FILES)
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="facepin API",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
    )

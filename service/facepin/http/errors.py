"""The errors that only the service raises, and error responses in RFC 9457's problem format."""

import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Request, Response
from starlette.exceptions import HTTPException

from facepin import errors
from facepin.errors import FacepinError
from facepin.http.context import RequestContext, context_of

PROBLEM_JSON = "application/problem+json"


class MalformedBodyError(FacepinError):
    code, status = "malformed-body", 400


class KeyRefusedError(FacepinError):
    code, status = "bad-api-key", 401


class OriginRefusedError(FacepinError):
    code, status = "bad-origin", 403


class NotOneFaceError(FacepinError):
    code, status = "not-one-face", 406


class SlowClientError(FacepinError):
    code, status = "request-timeout", 408


class ClientGoneError(FacepinError):
    # 499 is nginx's status for a client that disconnected. It appears only in logs and metrics.
    code, status = "client-gone", 499


class OverloadedError(FacepinError):
    code, status = "overloaded", 503


class NotReadyError(FacepinError):
    code, status = "not-ready", 503


# The library's errors have no `status`, since it knows nothing of HTTP. Those not listed get 422.
_STATUS_BY_CODE = {
    errors.UnknownModelError.code: 404,
    errors.LimitError.code: 413,
    errors.UnsupportedImageError.code: 415,
    errors.MissingExtraError.code: 415,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


def describe_error(error: FacepinError, context: RequestContext) -> dict[str, Any]:
    """Return the problem object for a client, and record it in `context` for logs and metrics."""
    status = getattr(error, "status", _STATUS_BY_CODE.get(error.code, 422))
    return _record_problem(status, error.code, str(error), context)


def error_response(error: FacepinError, context: RequestContext) -> Response:
    problem = describe_error(error, context)
    return _response(problem, _HEADERS_BY_STATUS.get(problem["status"]))


async def handle_exception(request: Request, error: Exception) -> Response:
    """Turn any exception from a route into a problem response."""
    context = context_of(request)
    if isinstance(error, OverloadedError):
        # The traceback's frames refer to the upload. Free it before the response is delayed.
        traceback.clear_frames(error.__traceback__)
        await request.app.service.queue.delay_rejection()
    if isinstance(error, FacepinError):
        return error_response(error, context)
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower().replace("_", "-")
        detail = f"{error.detail}: /docs lists the routes and their methods"
        return _response(_record_problem(error.status_code, code, detail, context), error.headers)
    detail = "a fault in the service; its log has the details"
    return _response(_record_problem(500, "internal-error", detail, context), None)


def _record_problem(status: int, code: str, detail: str, context: RequestContext) -> dict[str, Any]:
    problem = {
        "type": f"urn:facepin:problem:{code}",
        "title": code.replace("-", " ").capitalize(),
        "status": status,
        "detail": detail,
        "code": code,
        "request_id": context.request_id,
    }
    context.problems.append(problem)
    return problem


def _response(problem: dict[str, Any], headers: Mapping[str, str] | None) -> Response:
    return Response(orjson.dumps(problem), problem["status"], headers, PROBLEM_JSON)

"""The errors that a user can cause. Each message names the cause and is safe to display."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class FacepinError(Exception):
    """The base of all errors caused by input. `code` is a stable identifier for programs."""

    code = "error"


class ImageError(FacepinError, ValueError):
    code = "unreadable-image"


class UnsupportedImageError(ImageError):
    code = "unsupported-image"


class BoxError(FacepinError, ValueError):
    code = "bad-box"


class OptionError(FacepinError, ValueError):
    code = "bad-option"


class LimitError(FacepinError, ValueError):
    code = "limit-exceeded"


class ModelError(FacepinError, ValueError):
    code = "bad-model"


class UnknownModelError(ModelError):
    code = "unknown-model"


class MissingExtraError(FacepinError):
    code = "missing-extra"

    def __init__(self, job: str, extra: str) -> None:
        super().__init__(
            f"{job} needs the '{extra}' extra: run pip install \".[{extra}]\" in a clone of facepin"
        )


def describe(error: "FacepinError | OSError | ValidationError") -> str:
    """Return a one-line message for a user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, FacepinError | OSError):
        return str(error)
    return ": ".join(filter(None, first_problem(error)))


def first_problem(invalid: "ValidationError") -> tuple[str, str]:
    """Return the location (such as annotations.3.bbox) and message of pydantic's first error.

    Unlike pydantic's own text, neither includes the input value, which could be an image.
    """
    first = invalid.errors(include_url=False, include_input=False)[0]
    problem = "there is no such name" if first["type"] == "extra_forbidden" else first["msg"]
    return ".".join(str(key)[:60] for key in first["loc"]), problem.removeprefix("Value error, ")


def excerpt(text: str) -> str:
    """Quote user input for an error message, truncated so that an image is never echoed."""
    return repr(text if len(text) <= 40 else text[:40] + "...")

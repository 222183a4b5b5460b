"""The errors that a user can cause. Each message names the cause and is safe to show."""


class FacepinError(Exception):
    """Base of all errors caused by input. `code` is stable, for programs to test."""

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

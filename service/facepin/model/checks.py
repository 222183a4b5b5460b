"""Checks on a model's arrays. Compiled code has no bounds checks, so it relies on these."""

import numpy as np

from facepin.errors import ModelError
from facepin.geometry import Array

_LARGEST_VALUE = 1e4


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def require_array(name: str, array: Array, dtype: type, *shape: int | None) -> None:
    """Checks the dtype, the shape (None allows any length) and that floats are finite."""
    fits = array.ndim == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )
    require(fits, f"{name} has the wrong shape, {array.shape}")
    require(array.dtype == dtype, f"{name} holds {array.dtype}, not {np.dtype(dtype)}")
    if array.dtype.kind == "f":
        require((abs(array) < _LARGEST_VALUE).all(), f"{name} is not finite, or absurdly large")

"""How hot loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(*signatures: Any) -> Callable[[Function], Function]:
    """Compile without the GIL, and keep the machine code on disk where that is possible.

    With a signature, the function compiles at import and takes nothing else.
    """

    def compile_function(function: Function) -> Function:
        kernel = njit(nogil=True, error_model="numpy")(function)
        with suppress(RuntimeError):  # No folder is writable: each start compiles again.
            kernel.enable_caching()
        for signature in signatures:
            kernel.compile(signature)
        if signatures:
            kernel.disable_compile()
        return cast(Function, kernel)

    return compile_function


def inlined(function: Function) -> Function:
    """Compile a step of a kernel into its callers. It may not allocate arrays or return them.

    That spares it numba's reference counting, which costs an atomic operation for each array.
    """
    return cast(Function, njit(error_model="numpy", forceinline=True, _nrt=False)(function))


def subroutine(function: Function) -> Function:
    """Like `inlined`, for a step that is too large to repeat in each caller."""
    return cast(Function, njit(error_model="numpy", _nrt=False)(function))

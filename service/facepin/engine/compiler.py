"""How hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(*signatures: Any) -> Callable[[Function], Function]:
    """Compile without the GIL, and keep the machine code on disk where that is possible.

    With a signature, the function compiles at import and takes nothing else.
    """

    def compile_function(function: Function) -> Function:
        kernel = njit(nogil=True, error_model="numpy")(function)
        try:
            kernel.enable_caching()
        except RuntimeError:
            pass  # No folder is writable: each start compiles again.
        for signature in signatures:
            kernel.compile(signature)
        if signatures:
            kernel.disable_compile()
        return cast(Function, kernel)

    return compile_function


def inlined(function: Function) -> Function:
    """Compile a step of a kernel into its callers."""
    return cast(Function, njit(nogil=True, error_model="numpy", forceinline=True)(function))

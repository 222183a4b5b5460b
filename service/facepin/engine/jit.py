"""How hot loops are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import config, njit, types
from numba.core.caching import FunctionCache

from facepin.errors import OptionError

if config.DISABLE_JIT:
    raise OptionError("unset NUMBA_DISABLE_JIT: facepin's kernels run only as compiled code")

Function = TypeVar("Function", bound=Callable[..., Any])

IMAGE = types.Array(types.uint8, 3, "A", readonly=True)
F1, F2, F3 = (types.Array(types.float32, dims, "C") for dims in (1, 2, 3))

# By default numba also builds wrappers for calls from C and from Python. Leaving out those that
# nothing calls saves a third of the time to compile.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_STEP = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
_DEFERRED: list[Callable[[], object]] = []

_ENGINE = Path(__file__).parent
_SOURCES = (*sorted(_ENGINE.glob("*.py")), *sorted(_ENGINE.parent.glob("model/*.py")))
ENGINE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()


class _EngineCache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, in which a damaged file or a full disk only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A broken pickle can raise nearly anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # Saving also reads the cache's index, which may be damaged.
            super().save_overload(signature, result)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[object, ...]:
        # numba notices a change to a kernel's own file, but not to the files of functions it calls.
        return *super()._index_key(signature, codegen), ENGINE_DIGEST


def compiled(*signatures: Any) -> Callable[[Function], Function]:
    """Compile without the GIL, and keep the machine code on disk where that is possible.

    With a signature, the function compiles at import and takes nothing else.
    """

    def compile_function(function: Function) -> Function:
        kernel = njit(nogil=True, **_OPTIONS)(function)
        with suppress(RuntimeError):  # No folder is writable: each start compiles again.
            kernel._cache = _EngineCache(function)
        for signature in signatures:
            kernel.compile(signature)
        if signatures:
            kernel.disable_compile()
        return cast(Function, kernel)

    return compile_function


def compiled_on_first_use(signature: Any) -> Callable[[Function], Function]:
    """Like `compiled`, for a kernel that most programs never call and should not wait for."""

    def defer(function: Function) -> Function:
        kernel = cache(lambda: compiled(signature)(function))
        _DEFERRED.append(kernel)
        return cast(Function, lambda *arguments: kernel()(*arguments))

    return defer


def compile_deferred() -> None:
    """Compile every imported `compiled_on_first_use` kernel now, without running it."""
    for kernel in _DEFERRED:
        kernel()


def inlined(function: Function) -> Function:
    """Compile a step of a kernel into its callers. Python cannot call it.

    It may not allocate arrays or return them. That spares it numba's reference counting, which
    costs an atomic operation for each array.
    """
    return cast(Function, njit(forceinline=True, **_STEP)(function))


def subroutine(function: Function) -> Function:
    """Like `inlined`, for a step that is too large to repeat in each caller."""
    return cast(Function, njit(**_STEP)(function))


def allocating(function: Function) -> Function:
    """Like `subroutine`, for a step that makes arrays."""
    return cast(Function, njit(**_STEP | {"_nrt": True})(function))

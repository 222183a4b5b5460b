"""numba's compiler, without the work that a kernel made of many small functions does not need.

By default numba optimises every function and generates machine code for it, and then does both
again for each caller that the function is linked into. Here that happens only for the functions
that Python can call.
"""

import gc
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_PYTHON_WRAPPER = "_ZN7cpython"  # The start of the symbol through which Python calls a function.


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One function's LLVM module, which stays unoptimised if only other functions call it."""

    _is_only_linked = False

    @property
    def codegen(self) -> Any:
        # `set_env` writes to the machine code's data, which such a function does not have.
        return SimpleNamespace(set_env=lambda *_: None) if self._is_only_linked else self._codegen

    def finalize(self) -> None:
        symbols = (function.name for function in self._final_module.functions)
        self._is_only_linked = not any(name.startswith(_PYTHON_WRAPPER) for name in symbols)
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        """Skips the passes over single functions, which the passes over the module repeat."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if not self._is_only_linked:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if not self._is_only_linked:
            super()._finalize_final_module()
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Uses `_Library` for a kernel and for all that it calls, numba's own functions included."""

    def compile_extra(self, function: Any) -> Any:
        # numba holds a global lock here, so no other thread's compilation sees this change.
        codegen = self.state.targetctx.codegen()
        usual_library, collects = codegen._library_class, gc.isenabled()
        codegen._library_class = _Library
        gc.disable()  # The compiler makes millions of objects, which would be scanned many times.
        try:
            return super().compile_extra(function)
        finally:
            codegen._library_class = usual_library
            if collects:
                gc.enable()

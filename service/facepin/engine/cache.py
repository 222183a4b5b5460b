"""Keeps the kernels' machine code on disk.

numba's own cache cannot be read from a read-only folder, has no entries for a similar CPU, and does
not notice when a function that a kernel calls from another file has changed.
"""

import hashlib
import os
import pickle
import pkgutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import Any

import numba
from numba.core import caching, compiler, config, serialize
from numba.misc.appdirs import user_cache_dir

from facepin.engine.cpu import usable_level
from facepin.io.atomic import write_atomically

_PACKAGE = Path(__file__).parents[1]
PRECOMPILED = _PACKAGE / "precompiled"
"""The folder that `facepin compile` fills."""


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One kernel's cache. A damaged file or a full disk only costs a compilation."""

    ignored_errors: tuple[type[Exception], ...] = (Exception,)
    """What may go wrong while a kernel is saved."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        cpu = context.codegen().magic_tuple()  # The platform, the CPU's name and its features.
        for folder, target in ((cache_folder(), cpu), (PRECOMPILED, (cpu[0], usable_level(), ""))):
            with suppress(Exception):  # A broken pickle can raise nearly anything.
                if folder:
                    content = (folder / self._file_name(signature, target)).read_bytes()
                    return compiler.CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Code with dynamic globals holds addresses that are valid only in this process.
        if (folder := cache_folder()) and not result.library.has_dynamic_globals:
            with suppress(*self.ignored_errors):
                path = folder / self._file_name(signature, result.codegen.magic_tuple())
                write_atomically(path, serialize.dumps(result._reduce()))

    def _file_name(self, signature: Any, cpu: tuple[object, ...]) -> str:
        module, name = self._function.__module__, self._function.__name__
        versions = numba.__version__, sys.implementation.cache_tag
        closure = [cell.cell_contents for cell in self._function.__closure__ or ()]
        key = _digest(_engine_digest(), _module_digest(module), versions, signature, closure, cpu)
        return f"{module}.{name}-{key[:24]}.kernel"


@cache
def cache_folder() -> Path | None:
    """Returns the first writable one of the folders that docs/install.md lists."""
    # A frozen program may be unpacked to a new folder on each start.
    beside = [] if getattr(sys, "frozen", False) else [_PACKAGE / "__pycache__"]
    usual = [*beside, Path(user_cache_dir("facepin", appauthor=False))]
    for folder in [Path(config.CACHE_DIR)] if config.CACHE_DIR else usual:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return _private_temporary_folder()


def _private_temporary_folder() -> Path | None:
    """Returns a folder that only this user can enter, as loading a kernel runs its code."""
    if sys.platform == "win32":
        return None
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"facepin-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077 and not folder.is_symlink():
            return folder
    return None


@cache
def _engine_digest() -> str:
    """Covers the modules from which any kernel may take functions and constants."""
    names = ["facepin.geometry"]
    for package in ("engine", "model"):
        found = pkgutil.iter_modules([str(_PACKAGE / package)], f"facepin.{package}.")
        names += sorted(module.name for module in found)
    return _digest(*map(_module_digest, names))


@cache
def _module_digest(name: str) -> str:
    """Hashes a module's bytecode, because a frozen program has no source files."""
    spec: Any = find_spec(name)
    return _digest(_contents(spec.loader.get_code(name)))


def _contents(value: object) -> object:
    """Returns code or one of its constants, in a form whose `repr` is the same in every process."""
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames
        return value.co_code, names, [*map(_contents, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()

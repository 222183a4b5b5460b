"""The `facepin compile` command, which compiles every kernel ahead of its first use."""

import argparse
import os
import pkgutil
import shutil
import subprocess
import sys
from importlib import import_module

from facepin.errors import FacepinError

# These have no kernels. Importing them would start the command again, or need the ray extra.
_NOT_IMPORTED = ("facepin.__main__", "facepin.batch.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The kernels go into the installed package, which may be read-only afterwards."


def run(args: argparse.Namespace) -> int:
    from facepin.engine.cache import PRECOMPILED
    from facepin.engine.cpu import LEVELS

    if PRECOMPILED.exists():
        shutil.rmtree(PRECOMPILED)
    PRECOMPILED.mkdir()
    for level in LEVELS:  # numba chooses its CPU on import, so each level needs a new process.
        variables = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ""}
        variables["NUMBA_CACHE_DIR"] = str(PRECOMPILED)
        if subprocess.call([sys.executable, "-P", "-m", __name__], env=os.environ | variables):
            raise FacepinError(f"the kernels could not be compiled for {level}")
        print(f"compiled for {level}", flush=True)
    return 0


def _compile_all() -> None:
    """Runs no kernel, so the machine that compiles them may have any CPU."""
    from facepin.engine import cache, jit

    cache.KernelCache.ignored_errors = ()  # Here, a full disk must not go unnoticed.
    for module in pkgutil.walk_packages([str(cache.PRECOMPILED.parent)], "facepin."):
        if not module.name.startswith(_NOT_IMPORTED):
            import_module(module.name)
    jit.compile_deferred()


if __name__ == "__main__":
    _compile_all()

"""The guard that every output of every command passes, so that no command loses a user's file."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from facepin.errors import OptionError
from facepin.io.atomic import is_stream, naming
from facepin.io.paths import printable

IsOwn = Callable[[Path], object]


class Guard(ExitStack):
    """Decides which paths one run of a command may write. Its locks end with its `with` block.

    An input is never replaced. Any other existing file is replaced only with `overwrite`, or if the
    command recognises it as its own earlier output. Pipes and devices always pass.

    Args:
        inputs: The paths that the run reads. None, and names that are not paths, are ignored.
        overwrite: The command's --overwrite flag.
    """

    def __init__(self, inputs: Iterable[Path | str | None] = (), overwrite: bool = False) -> None:
        super().__init__()
        self.overwrite = overwrite
        self._inputs: set[tuple[int, int]] = set()
        self._claimed: dict[Path, Path] = {}
        self.protect(inputs)

    def protect(self, inputs: Iterable[Path | str | None]) -> None:
        """Add inputs that became known later, and refuse if one of them has been claimed."""
        self._inputs.update(filter(None, map(_identity, filter(None, inputs))))
        for path in self._claimed.values():
            self.check(path, is_own=Path.exists, folder=path.is_dir())

    def claim(self, path: Path, is_own: IsOwn | None = None, *, folder: bool = False) -> None:
        """Before the work starts, `check` an output, create its folder and lock out other runs."""
        # This import is slow, and the service never needs it.
        from filelock import FileLock, Timeout

        if is_stream(path):
            return
        self.check(path, is_own=Path.exists, folder=folder)
        target = path.resolve()
        if target in self._claimed:
            raise OptionError(f"{printable(path)} is named for two outputs")
        lock_file = target / ".lock" if folder else target.with_name(f".{target.name}.lock")
        with naming(path, lock_file):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            try:
                # The system releases this lock if the process is killed.
                self.enter_context(FileLock(lock_file).acquire(blocking=False))
            except Timeout:
                raise OptionError(f"another run is writing {printable(path)}") from None
        self.callback(_remove, lock_file)
        self._claimed[target] = path
        # Ownership is judged under the lock, so that another run cannot write the file afterwards.
        self.check(path, is_own, folder=folder)

    def check(self, path: Path, is_own: IsOwn | None = None, *, folder: bool = False) -> None:
        """Raise `OptionError` unless `path` may be replaced, removed or, as a folder, written in.

        `is_own` is asked about an existing file, or about a folder that has visible entries.
        """
        if not path.exists() or is_stream(path):
            return
        name = printable(path)
        if _identity(path) in self._inputs:
            raise OptionError(f"writing {name} would replace an input")
        if path.is_dir() != folder:
            raise OptionError(f"{name} is {'not ' * folder}a folder")
        is_empty = not (any(path.glob("[!.]*")) if folder else path.stat().st_size)
        if not (self.overwrite or is_empty or (is_own and is_own(path))):
            raise OptionError(
                f"{name} exists already, and is not what this run makes: choose another name, or "
                "give --overwrite"
            )


def _identity(path: Path | str) -> tuple[int, int] | None:
    """Identify a file whatever link or letter case leads to it, or return None if it is absent."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _remove(lock_file: Path) -> None:
    with suppress(OSError):  # Windows cannot remove an open file.
        lock_file.unlink()

"""Writes files atomically, so that a failure leaves the old file untouched."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from facepin.errors import FacepinError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    if is_stream(path):
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        with naming(path, draft):
            yield draft
            publish(draft, target)
    except FacepinError as error:
        error.args = (str(error).replace(str(draft), str(path)),)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def naming(path: Path | str, helper: Path | None = None) -> Iterator[None]:
    """Name `path` in an OSError that names its `helper` file, or no file, as a full disk's does."""
    try:
        yield
    except OSError as error:
        if error.strerror and error.filename in (None, str(helper)):
            error.filename = str(path)
        raise


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def publish(draft: Path, path: Path) -> None:
    """Flush `draft` to disk and rename it, so that a power cut cannot leave `path` empty."""
    with draft.open("ab") as stream:
        os.fsync(stream.fileno())
    draft.replace(path)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, such as /dev/stdout, which cannot be replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())

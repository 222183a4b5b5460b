"""Hashes of files and folders, by which a run notices that its inputs have changed."""

import hashlib
import os
from pathlib import Path

import orjson


def hash_of(value: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or of the names and contents of all that a folder holds.

    Links are followed. Hidden files are left out, since file managers and locks create them.
    """
    if path.is_dir():
        names = [name for name in os.listdir(path) if not name.startswith(".")]  # noqa: PTH208
        return hash_of({name: content_hash(path / name) for name in names})
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

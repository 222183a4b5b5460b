"""What every .facepin file shares: safetensors, with a checksum, a format version and a card."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import orjson
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError

from facepin.errors import ModelError, first_problem
from facepin.geometry import Array
from facepin.io.atomic import write_atomically
from facepin.model.card import ModelCard

VERSION_DIGITS = 12
"""A model's version is this many of the first digits of its checksum."""
_KEY = "facepin"
_OPENING = b'{"__metadata__":{"facepin":"{\\"sha256\\":\\"'
_DIGEST = slice(8 + len(_OPENING), 8 + len(_OPENING) + 64)
_BLANK_DIGEST = "0" * 64
_LANDMARKS = "landmark model"


class KindError(ModelError):
    """The file holds a detector where a landmark model is wanted, or the reverse."""


class FileHeader(BaseModel):
    """Everything in a file that is not an array. The checksum comes first, at a fixed offset.

    A subclass sets the default of `version` to the newest format. Unless it describes a landmark
    model, it also has a field `kind`, whose default says what the file holds.
    """

    model_config = ConfigDict(extra="forbid")

    sha256: str = _BLANK_DIGEST
    version: int
    card: ModelCard

    @classmethod
    def migrate(cls, fields: dict[str, Any], arrays: dict[str, Array]) -> None:
        """Rewrites the header's fields and the arrays of an earlier format into the newest."""


SomeHeader = TypeVar("SomeHeader", bound=FileHeader)
Content = TypeVar("Content")


def write_container(header: FileHeader, arrays: Mapping[str, Array], path: Path) -> None:
    # safetensors saves a transposed array wrongly, and without complaint.
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content = bytearray(safetensors.numpy.save(contiguous, {_KEY: header.model_dump_json()}))
    content[_DIGEST] = _digest(bytes(content))
    write_atomically(path, bytes(content))


def read_container(
    path: Path,
    header_type: type[SomeHeader],
    assemble: Callable[[SomeHeader, dict[str, Array]], Content],
) -> Content:
    """Checks the file, and returns `assemble(header, arrays)`. Every error names the file."""
    try:
        content = _read(path)
        fields, arrays = _checked_fields(content, header_type), safetensors.numpy.load(content)
        if fields["version"] < (newest := header_type.model_fields["version"].default):
            header_type.migrate(fields, arrays)
        return assemble(header_type.model_validate(fields | {"version": newest}), arrays)
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from error
    except ValidationError as error:
        place, problem = first_problem(error)
        raise ModelError(f"{path}: the header is invalid at {place}: {problem}") from error
    except KeyError as error:
        raise ModelError(f"{path}: the file lacks {error}") from error
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path}: the arrays are invalid: {error}") from error


def is_model_file(path: Path) -> bool:
    """Whether the file begins like a .facepin file. The rest of it may still be damaged."""
    with path.open("rb") as stream:
        return stream.read(_DIGEST.start)[8:] == _OPENING


def stored_checksum(path: Path) -> str:
    """The checksum that a file states. This does not verify it, as reading the model does."""
    with path.open("rb") as stream:
        return stream.read(_DIGEST.stop)[_DIGEST].decode()


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            opening = stream.read(_DIGEST.start)
            if not _OPENING.startswith(opening[8:]):
                raise ModelError(
                    "not a facepin model file "
                    "(convert dlib and OpenCV models with `facepin-trainer import`)"
                )
            return opening + stream.read()
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from error


def _digest(content: bytes) -> bytes:
    """SHA-256 of the file, with zeros in place of the digest itself."""
    digest = hashlib.sha256(content[: _DIGEST.start] + _BLANK_DIGEST.encode())
    digest.update(memoryview(content)[_DIGEST.stop :])
    return digest.hexdigest().encode()


def _checked_fields(content: bytes, header_type: type[FileHeader]) -> dict[str, Any]:
    """The header's fields. Raises if the file is cut, altered, too new or of the wrong kind."""
    newest = header_type.model_fields["version"].default
    header_end = 8 + int.from_bytes(content[:8], "little")
    if len(content) < max(header_end, _DIGEST.stop):
        raise ModelError(f"the file is truncated: it ends in its header, at {len(content)} bytes")
    try:
        index = orjson.loads(content[8:header_end])
        fields: dict[str, Any] = orjson.loads(index.pop("__metadata__")[_KEY])
        size = header_end + max(entry["data_offsets"][1] for entry in index.values())
        is_newer = fields["version"] > newest
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError("the file has been altered: its header is damaged") from error
    if len(content) < size:
        raise ModelError(f"the file is truncated: it has {len(content)} of {size} bytes")
    if (kind := fields.get("kind", _LANDMARKS)) != _kind(header_type):
        raise KindError(f"the file holds a {kind}, not a {_kind(header_type)}")
    if is_newer:
        raise ModelError(
            f"the file has format version {fields['version']}, newer than the {newest} "
            "that this release reads: upgrade facepin"
        )
    if content[_DIGEST] != _digest(content):
        raise ModelError("the file has been altered: its checksum does not match")
    return fields


def _kind(header_type: type[FileHeader]) -> str:
    field = header_type.model_fields.get("kind")
    return str(field.default) if field else _LANDMARKS

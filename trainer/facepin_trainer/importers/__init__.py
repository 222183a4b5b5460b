"""Converting dlib and OpenCV models to run on facepin's engine, without needing either library."""

import bz2
from pathlib import Path

from facepin.errors import ModelError
from facepin.model.arrays import Model
from facepin_trainer.importers import dlib, opencv

MAX_BYTES = 2_000_000_000
_CHUNK = 1 << 24
_BZIP2 = b"BZh"


def import_model(path: Path) -> Model:
    """Converts a dlib shape predictor or an OpenCV FacemarkLBF file, plain or in bzip2."""
    try:
        content = _read(path)
        convert = dlib.convert if content.startswith(dlib.SIGNATURE) else opencv.convert
        return convert(content)
    except ModelError as error:
        raise ModelError(f"cannot import {path}: {error}") from error


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        stream = bz2.BZ2File(file) if file.peek().startswith(_BZIP2) else file
        try:
            chunks = [stream.read(_CHUNK)]
            _check_signature(chunks[0])
            while chunks[-1]:
                if len(chunks) * _CHUNK > MAX_BYTES + _CHUNK:
                    raise ModelError(f"it is larger than the limit, {MAX_BYTES / 1e9:g} GB")
                chunks.append(stream.read(_CHUNK))
        except (EOFError, OSError) as error:
            raise ModelError(f"it is damaged or cut short: {error}") from error
    return b"".join(chunks)


def _check_signature(start: bytes) -> None:
    """Refuses a file whose first bytes are not those of a supported model, and says what it is."""
    if start.startswith((dlib.SIGNATURE, *opencv.SIGNATURES)):
        return
    if not start:
        raise ModelError("it is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer to the model: run `git lfs pull`")
    if start.lstrip().lower().startswith((b"<html", b"<!doctype html")):
        raise ModelError("it is a web page, saved in place of the model: download the raw file")
    raise ModelError(
        "it is neither a dlib shape predictor (.dat, .dat.bz2) nor an OpenCV FacemarkLBF model "
        "(.yaml)"
    )

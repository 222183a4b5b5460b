"""Converts dlib's shape_predictor files.

A file is one stream of variable-length integers, in which a float is a mantissa and an exponent. It
holds a version, the start shape, each stage's trees, each stage's anchors and each stage's offsets.
Coordinates run from 0 to 1 across the box.
"""

import hashlib
import re

import numpy as np
from numpy.typing import NDArray

from facepin.engine.jit import compiled
from facepin.errors import ModelError
from facepin.geometry import Array, Floats
from facepin.model.arrays import Convention, Model
from facepin_trainer.importers.conversion import (
    build_stage,
    card_of_unknown_terms,
    check_depth,
    checked_floats,
)

Integers = NDArray[np.int64]

_CUT_SHORT = -1
_NOT_AN_INTEGER = -2
# dlib writes infinities and NaN with exponents from this value upwards.
_FIRST_SPECIAL_EXPONENT = 32000


@compiled()
def _decode(data: NDArray[np.uint8], position: int, out: Integers) -> tuple[int, int]:
    """Decodes integers from `position` until `out` is full.

    Each is a control byte, with the sign in its top bit and the length below, followed by that many
    little-endian bytes. Returns the new position, and an error code or 0.
    """
    for index in range(len(out)):
        if position >= len(data):
            return position, _CUT_SHORT
        control = data[position]
        length = np.int64(control & 0x7F)
        if not 1 <= length <= 8:
            return position, _NOT_AN_INTEGER
        if position + length >= len(data):
            return position, _CUT_SHORT
        magnitude = np.int64(0)
        for byte in range(length, 0, -1):
            magnitude = magnitude << 8 | np.int64(data[position + byte])
        out[index] = -magnitude if control & 0x80 else magnitude
        position += 1 + int(length)
    return position, 0


class IntegerStream:
    def __init__(self, content: bytes) -> None:
        self._data = np.frombuffer(content, np.uint8)
        self._position = 0

    @property
    def bytes_left(self) -> int:
        return len(self._data) - self._position

    def take(self, count: int) -> Integers:
        # Each integer takes at least two bytes. Check that first, so that a damaged count cannot
        # cause a huge allocation.
        problem = _CUT_SHORT
        if 2 * count <= self.bytes_left:
            values = np.empty(count, np.int64)
            self._position, problem = _decode(self._data, self._position, values)
        if problem == _CUT_SHORT:
            raise ModelError(
                f"it ends too early, after {len(self._data):,} bytes: was a download cut short?"
            )
        if problem:
            raise ModelError(f"byte {self._position:,} does not start a number")
        return values

    def count(self, what: str) -> int:
        """Reads the length that precedes a list. `what` names the list's items in an error."""
        value = int(self.take(1)[0])
        if value < 0:
            raise ModelError(f"it claims {value} {what}")
        return value

    def peek_count(self, what: str) -> int:
        position = self._position
        value = self.count(what)
        self._position = position
        return value


def to_floats(pairs: Integers) -> Floats:
    """Converts alternating mantissas and exponents, along the last axis, to floats."""
    mantissas, exponents = pairs[..., 0::2].astype(np.float32), pairs[..., 1::2].astype(np.int32)
    with np.errstate(over="ignore"):
        values = np.ldexp(mantissas, exponents)
    return checked_floats(np.where(exponents < _FIRST_SPECIAL_EXPONENT, values, np.nan))


# A shape predictor starts with its version, 1, as a variable-length integer.
SIGNATURE = b"\x01\x01"

# The version is followed by the rows and columns of the start shape, which has one column. Recent
# versions of dlib write these sizes negated, and old ones do not.
_SHAPE_PREDICTOR = re.compile(SIGNATURE + rb"([\x01\x81].|[\x02\x82]..)[\x01\x81]\x01", re.DOTALL)
# The hash of dlib's own 68-point model, whose licence and training data are known.
_PUBLISHED_SHA256 = "fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f"
_PUBLISHED_TERMS = {
    "description": "dlib's shape_predictor_68_face_landmarks.dat, imported",
    "training_data": "iBUG 300-W, as boxed by dlib's HOG face detector",
    "licence": "Research only: its author put the model in the public domain, but the terms of "
    "300-W, which it was trained on, exclude commercial use.",
    "commercial_use": False,
    "attribution": "Trained by Davis King (dlib). Labels by iBUG, Imperial College London.",
}


def convert(content: bytes) -> Model:
    if not _SHAPE_PREDICTOR.match(content):
        raise ModelError(
            "it is not a shape predictor (dlib's detectors and recognition networks are .dat "
            "files too, and cannot be imported)"
        )
    stream = IntegerStream(content)
    stream.take(1)
    mean_shape = _read_start_shape(stream) - np.float32(0.5)
    forests = [_read_forest(stream, mean_shape.size) for _ in range(stream.count("stages"))]
    if not forests:
        raise ModelError("it has no stages")
    anchors = _read_lists(stream, len(forests), 1)
    offsets = _read_lists(stream, len(forests), 4)
    if stream.bytes_left:
        raise ModelError(f"it is damaged: {stream.bytes_left:,} bytes follow the model's end")
    if list(map(len, anchors)) != list(map(len, offsets)):
        raise ModelError("it is damaged: its pixels' anchors and offsets differ in number")
    stages = tuple(
        build_stage(anchor.ravel(), to_floats(offset), *forest)
        for anchor, offset, forest in zip(anchors, offsets, forests, strict=True)
    )

    card = card_of_unknown_terms("dlib", "A dlib shape predictor, imported", mean_shape)
    if hashlib.sha256(content).hexdigest() == _PUBLISHED_SHA256:
        card = card.model_copy(update=_PUBLISHED_TERMS)
    # dlib reads pixels anywhere in the image, but the engine needs a limit. Twice the extent of the
    # box, or of the start shape if that is larger, covers what a fit can usefully read.
    reach = 2 * max(0.5, float(np.abs(mean_shape).max())) - 0.5
    return Model(card, mean_shape, stages, Convention.DLIB, reach)


def _read_start_shape(stream: IntegerStream) -> Floats:
    rows = abs(int(stream.take(2)[0]))
    if rows < 2 or rows % 2:
        raise ModelError(f"it is damaged: its start shape has {rows} coordinates")
    return to_floats(stream.take(2 * rows)).reshape(-1, 2)


def _read_forest(stream: IntegerStream, outputs: int) -> tuple[Array, Array, Floats]:
    """Reads a stage's pixel pairs, thresholds and leaves. Its trees must all have one size."""
    trees = stream.count("trees")
    splits = stream.peek_count("splits")
    if not trees or splits & (splits + 1):
        raise ModelError(f"it is damaged: a stage claims {trees} trees of {splits} splits")
    check_depth(splits.bit_length())
    leaves_at = 2 + 4 * splits
    table = stream.take(trees * (leaves_at + (splits + 1) * (2 + 2 * outputs))).reshape(trees, -1)
    nodes = table[:, 1 : leaves_at - 1].reshape(trees, splits, 4)
    leaves = table[:, leaves_at:].reshape(trees, splits + 1, -1)
    counts = table[:, [0, leaves_at - 1]]
    if (counts != (splits, splits + 1)).any() or (np.abs(leaves[..., :2]) != (outputs, 1)).any():
        raise ModelError("it is damaged: a stage's trees differ in size")
    # dlib takes the first child if a - b > t. The engine takes the second if b - a > -floor(t) - 1.
    thresholds = -np.floor(to_floats(nodes[..., 2:])[..., 0]) - 1
    return nodes[..., [1, 0]], thresholds, to_floats(leaves[..., 2:])


def _read_lists(stream: IntegerStream, stages: int, width: int) -> list[Array]:
    """Reads one (pixels, width) array of integers for each stage."""
    if stream.count("lists of pixels") != stages:
        raise ModelError("it is damaged: its parts disagree on the number of stages")
    return [stream.take(stream.count("pixels") * width).reshape(-1, width) for _ in range(stages)]

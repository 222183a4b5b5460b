"""The optional YuNet backend, and the download of its weights.

It searches each level of an image pyramid in overlapping tiles.
"""

import hashlib
import itertools
import math
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import cv2
import numpy as np

from facepin.detection.search import LONGEST_SIDE, POINT_NAMES, Check, rescale
from facepin.engine.onnx import open_session
from facepin.errors import ModelError
from facepin.geometry import Floats, Pixels
from facepin.io.atomic import write_atomically
from facepin.model.card import ModelCard

REPOSITORY = "opencv/face_detection_yunet"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
_MAX_DOWNLOAD_BYTES = 1 << 20
_TIMEOUT_SECONDS = 30

_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{kind}_{stride}" for stride in _STRIDES for kind in ("cls", "obj", "bbox", "kps")]
_LEVEL_STEP = 4  # Each level of the pyramid is this many times smaller than the one before.
_COARSEST_SIDE = 200  # Pixels. At this size, YuNet finds even a face that overflows the picture.
_TILE = 1024  # The largest side that the network sees at once, in pixels. It bounds the memory.
_BYTES_PER_TILE_PIXEL = 120  # Its float input and feature maps.
_TILE_OVERLAP = 160  # Pixels. A larger face may be cut by every tile, but the next level finds it.


class YuNet:
    # An ONNX file states no licence, so every YuNet file is assumed to have the published terms.
    card = ModelCard(
        method="yunet",
        description="The YuNet face detector, as OpenCV publishes it",
        point_names=POINT_NAMES,
        training_data="WIDER FACE",
        licence="The weights are published under the MIT licence, but learnt from WIDER FACE, "
        "whose terms rule out commercial use",
        commercial_use=False,
        attribution="YuNet (Wu, Peng and Yu); WIDER FACE (Yang et al.)",
    )
    needs_colour = True
    smallest_face = 36.0
    largest_face = 320.0
    suppresses_enclosing_boxes = False
    seconds_per_pixel = 25e-9

    def __init__(self, graph: bytes) -> None:
        self._graph = graph
        self._session = open_session(_with_dynamic_size(graph))
        self.checksum = hashlib.sha256(graph).hexdigest()

    def __reduce__(self) -> tuple[object, ...]:
        return YuNet, (self._graph,)  # A session cannot be pickled.

    def default_scale(self, width: int, height: int) -> float:
        return min(1, LONGEST_SIDE / max(width, height))

    def working_bytes(self, width: int, height: int) -> int:
        tile = min(width + _STRIDES[-1], _TILE) * min(height + _STRIDES[-1], _TILE)
        return 4 * width * height + _BYTES_PER_TILE_PIXEL * tile

    def find(
        self, picture: Pixels, threshold: float, check: Check, enough: int | None = None
    ) -> tuple[Floats, Floats]:
        levels = [picture]
        while max(levels[-1].shape[:2]) > _COARSEST_SIDE:
            levels.append(rescale(levels[-1], 1 / _LEVEL_STEP))
        found = []
        for level in levels:
            scale = np.divide(picture.shape[1::-1], level.shape[1::-1], dtype=np.float32)
            for rows, columns in itertools.product(*map(_tile_spans, level.shape[:2])):
                check()
                points, scores = self._search_tile(level, rows, columns, threshold)
                found.append((points * scale, scores))
        points, scores = (np.concatenate(part) for part in zip(*found, strict=True))
        return points, scores

    def _search_tile(
        self, level: Pixels, rows: slice, columns: slice, threshold: float
    ) -> tuple[Floats, Floats]:
        points, scores = self._propose(level[rows, columns], threshold)
        points += (columns.start, rows.start)
        # Drop boxes that touch a border between tiles. The adjacent tile shows those faces whole.
        spans = list(zip((columns, rows), level.shape[1::-1], strict=True))
        low = [span.start + 4 if span.start else -np.inf for span, _ in spans]
        high = [span.stop - 4 if span.stop < side else np.inf for span, side in spans]
        whole = ((points[:, 0] > low) & (points[:, 1] < high)).all(axis=1)
        whole &= (points[:, 1] - points[:, 0]).max(axis=1) <= self.largest_face
        return points[whole], scores[whole]

    def _propose(self, image: Pixels, threshold: float) -> tuple[Floats, Floats]:
        """Run the network on one tile, and decode the cells that score at least `threshold`."""
        height, width = image.shape[:2]
        pad_bottom, pad_right = -height % _STRIDES[-1], -width % _STRIDES[-1]
        padded = cv2.copyMakeBorder(image, 0, pad_bottom, 0, pad_right, cv2.BORDER_CONSTANT)
        planes = [padded] * 3 if padded.ndim == 2 else cv2.split(padded)[::-1]
        bgr = np.stack(planes, dtype=np.float32)[None]
        outputs = self._session.run(_OUTPUTS, {"input": bgr})

        points, scores = [np.empty((0, 7, 2))], [np.empty(0, np.float32)]
        for index, stride in enumerate(_STRIDES):
            face, present, box, five = (output[0] for output in outputs[4 * index : 4 * index + 4])
            score = np.sqrt(face[:, 0] * present[:, 0])
            cells = np.flatnonzero(score >= threshold)
            if not cells.size:
                continue
            centre, half = box[cells, :2], np.exp(box[cells, 2:]) / 2
            offsets = np.hstack([centre - half, centre + half, five[cells]]).reshape(-1, 7, 2)
            rows, columns = np.divmod(cells, padded.shape[1] // stride)
            points.append((np.column_stack([columns, rows])[:, None] + offsets) * stride)
            scores.append(score[cells])
        return np.concatenate(points, dtype=np.float32), np.concatenate(scores)


def _tile_spans(side: int) -> list[slice]:
    """The fewest equal, overlapping tiles that cover one side."""
    count = max(1, math.ceil((side - _TILE_OVERLAP) / (_TILE - _TILE_OVERLAP)))
    starts = [(side - _TILE_OVERLAP) * index // count for index in range(count + 1)]
    return [slice(start, after + _TILE_OVERLAP) for start, after in itertools.pairwise(starts)]


def _with_dynamic_size(graph: bytes) -> bytes:
    """Make the graph's input size dynamic. The published file fixes it at 640 x 640 needlessly."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(graph)
    except DecodeError as error:
        raise ModelError("the detector is neither a facepin file nor an ONNX file") from error
    pictures = [value for value in model.graph.input if value.name == "input"]
    sides = pictures[0].type.tensor_type.shape.dim[2:] if pictures else []
    if len(sides) != 2 or not set(_OUTPUTS) <= {value.name for value in model.graph.output}:
        raise ModelError("the detector is not a YuNet network of the 2023 design")
    sides[0].dim_param, sides[1].dim_param = "height", "width"
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())


def fetch_yunet() -> bytes:
    """Return YuNet's ONNX file from the user's cache, downloading it if it is absent or damaged."""
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "facepin", FILE_NAME)
    if cached.is_file() and _has_expected_hash(graph := cached.read_bytes()):
        return graph

    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    url = f"{hub.rstrip('/')}/{REPOSITORY}/resolve/{REVISION}/{FILE_NAME}"
    advice = "Fetch the file another way and give its path in place of 'yunet'"
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            graph = bytes(response.read(_MAX_DOWNLOAD_BYTES))
    except (OSError, HTTPException, ValueError) as error:
        raise ModelError(f"could not download {url}: {error}. {advice}") from error
    if not _has_expected_hash(graph):
        raise ModelError(f"{url} does not have the expected SHA-256, {SHA256}. {advice}")
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, graph)
    except OSError as error:
        raise ModelError(
            f"could not keep the detector in {cached.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable folder"
        ) from error
    return graph


def _has_expected_hash(graph: bytes) -> bool:
    return hashlib.sha256(graph).hexdigest() == SHA256

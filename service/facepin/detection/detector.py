"""The public face detector. It scales the image, runs a backend and removes duplicate boxes."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from facepin.detection.search import (
    DEFAULT_THRESHOLD,
    LONGEST_SIDE,
    SURE_SCORE,
    Check,
    DetectorBackend,
    never_cancel,
    rescale,
    to_grey,
)
from facepin.detection.suppression import doubt_parts_of_heads, encloses_better, one_per_face
from facepin.detection.two_stage import TwoStage
from facepin.detection.yunet import YuNet, fetch_yunet
from facepin.errors import ModelError, OptionError
from facepin.geometry import Floats, Pixels, checked_image
from facepin.model.bundled import SUFFIX
from facepin.model.card import require_terms
from facepin.model.container import VERSION_DIGITS, is_model_file

DEFAULT_DETECTOR = "face-detector"
BUNDLED_FILE = Path(__file__).with_name(f"{DEFAULT_DETECTOR}{SUFFIX}")

_MAX_ENLARGEMENT = 2
_NEAR_MISS = 0.75  # A near miss scores at least this share of the threshold.
_QUARTER_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True)
class Detections:
    """Faces, largest first, in pixels of the image that was searched."""

    boxes: Floats  # (N, 4): x1, y1, x2, y2
    scores: Floats  # (N,)
    five_points: Floats  # (N, 5, 2): eyes, nose tip and mouth corners, in ArcFace's order

    def __len__(self) -> int:
        return len(self.scores)


class Detector:
    """Finds faces. Many threads may share one.

    `card` holds its training data and terms, and `checksum` the SHA-256 that identifies it.
    `version` is the first 12 digits of that.
    `needs_colour` says whether it finds more in RGB than in grey.
    """

    is_default = False
    """Set if facepin chose this detector because the user named none."""

    def __init__(
        self, source: str | Path = DEFAULT_DETECTOR, *, commercial_only: bool | None = None
    ) -> None:
        """Load a detector, by default the bundled one.

        `source` may also be a file that `facepin-trainer train-detector` made, "yunet" to
        download the published YuNet on first use, or an ONNX file of YuNet. `commercial_only`
        refuses one whose terms do not allow commercial use; by default FACEPIN_COMMERCIAL_ONLY
        decides.
        """
        self.name = Path(source).stem
        if source == "yunet":  # Check the terms first, so that a refused model is not downloaded.
            require_terms(YuNet.card, self.name, commercial_only)
        try:
            self.search = _open_backend(source)
        except OSError as error:
            raise ModelError(
                f"cannot read the detector {source}: {error.strerror}; "
                f"give '{DEFAULT_DETECTOR}', 'yunet' or a detector's file"
            ) from error
        self.card = self.search.card
        require_terms(self.card, self.name, commercial_only)
        self.checksum, self.version = self.search.checksum, self.search.checksum[:VERSION_DIGITS]
        self.needs_colour = self.search.needs_colour

    def detect(
        self,
        image: Pixels,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        min_size: float | None = None,
        max_faces: int | None = None,
        rotations: bool = False,
        doubtful: bool = False,
        check: Check | None = None,
    ) -> Detections:
        """Find the faces in a uint8 image, HxW grey or HxWx3 RGB.

        `threshold` is the minimum score. `min_size` is the longer side of the smallest box
        wanted, in pixels; the larger it is, the quicker the search. Without it, faces are found
        from about 24 pixels up.
        `max_faces` keeps only the largest faces, which is quicker if they are large.
        `rotations` also searches the image rotated by 90, 180 and 270 degrees.
        `doubtful` is for a caller with a second opinion, such as the landmarks' score. It adds
        the near misses that the search met, and `max_faces` then counts only sure faces.
        `check` is called before each short step of the search: raise in it to cancel.
        """
        check_options(threshold, min_size, max_faces)
        image = checked_image(image)
        height, width, channels = image.shape
        if channels == 1:
            image = image[..., 0]
        elif self.needs_colour:
            image = image[..., :3]
        else:
            image = to_grey(image)
        picture = rescale(image, self._scale(width, height, min_size))
        found = [
            self._find_rotated(picture, turns, threshold, check or never_cancel, max_faces)
            for turns in range(4 if rotations else 1)
        ]
        points, scores = (np.concatenate(part) for part in zip(*found, strict=True))
        least = threshold * (_NEAR_MISS if doubtful else 1)
        is_kept = scores >= least
        points, scores = points[is_kept], scores[is_kept]

        if self.search.suppresses_enclosing_boxes:
            is_kept = ~encloses_better(points[:, :2].reshape(-1, 4), scores)
            points, scores = points[is_kept], scores[is_kept]
        kept = one_per_face(points[:, :2].reshape(-1, 4), scores, self.search.largest_face)
        # Go back to the original image's pixels, whose origin is the centre of the first pixel.
        to_original = np.array([width / picture.shape[1], height / picture.shape[0]], np.float32)
        points, scores = points[kept] * to_original - 0.5, scores[kept]
        if self.search.suppresses_enclosing_boxes and len(scores) > 1:
            scores = doubt_parts_of_heads(points[:, :2].reshape(-1, 4), scores)
        sizes = points[:, 1] - points[:, 0]
        centres = points[:, 0] + sizes / 2
        wanted = ((centres >= -0.5) & (centres < (width, height))).all(axis=1) & (scores >= least)
        if min_size:
            wanted &= sizes.max(axis=1) >= min_size
        order = np.argsort(-sizes[:, 0] * sizes[:, 1], kind="stable")
        kept = order[wanted[order]]
        if max_faces:
            counts = scores[kept] >= (max(threshold, SURE_SCORE) if doubtful else 0)
            kept = kept[: np.searchsorted(counts.cumsum(), max_faces) + 1]
        return Detections(points[kept, :2].reshape(-1, 4), scores[kept], points[kept, 2:])

    def seconds(
        self, width: int, height: int, *, min_size: float | None = None, rotations: bool = False
    ) -> float:
        """Roughly how long `detect` keeps one core busy, for a photo of this size."""
        pixels = width * height * self._scale(width, height, min_size) ** 2
        return pixels * self.search.seconds_per_pixel * (4 if rotations else 1)

    def working_bytes(
        self, width: int, height: int, *, min_size: float | None = None, rotations: bool = False
    ) -> int:
        """Estimate the peak memory of `detect`, not counting the image itself."""
        scale = self._scale(width, height, min_size)
        size = math.ceil(width * scale), math.ceil(height * scale)
        # Beside the backend's memory, it may hold a grey copy, a resized one and a rotated one.
        pixels = (scale != 1) * (width * height // 3 + math.prod(size)) + rotations * math.prod(
            size
        )
        return (
            width * height
            + pixels * (3 if self.needs_colour else 1)
            + self.search.working_bytes(*size)
        )

    def _scale(self, width: int, height: int, min_size: float | None) -> float:
        """The factor by which to resize a photo before the backend searches it."""
        if min_size is None:
            return self.search.default_scale(width, height)
        # Never enlarge beyond LONGEST_SIDE, so that a tiny `min_size` cannot cause unbounded work.
        largest = min(_MAX_ENLARGEMENT, max(1, LONGEST_SIDE / max(width, height)))
        return min(self.search.smallest_face / min_size, largest)

    def _find_rotated(
        self, picture: Pixels, turns: int, threshold: float, check: Check, max_faces: int | None
    ) -> tuple[Floats, Floats]:
        """Search `picture` rotated by `turns` x 90 degrees, and rotate the candidates back."""
        if not turns:
            return self.search.find(picture, threshold, check, max_faces)
        rotated = np.asarray(cv2.rotate(picture, _QUARTER_TURNS[turns]), np.uint8)
        points, scores = self.search.find(rotated, threshold, check, max_faces)
        height, width = rotated.shape[:2]
        for _ in range(turns):
            points = np.stack([height - points[..., 1], points[..., 0]], axis=-1)
            height, width = width, height
        points[:, :2].sort(axis=1)
        return points, scores


def check_options(threshold: float, min_size: float | None, max_faces: int | None) -> None:
    if not 0.1 <= threshold <= 1:
        raise OptionError(f"the detector's threshold must be from 0.1 to 1, not {threshold}")
    if min_size is not None and not 0 < min_size < math.inf:
        raise OptionError(f"min_size must be a positive number of pixels, not {min_size}")
    if max_faces is not None and max_faces < 1:
        raise OptionError(f"max_faces must be at least 1, not {max_faces}")


def _open_backend(source: str | Path) -> DetectorBackend:
    if source == "yunet":
        return YuNet(fetch_yunet())
    path = BUNDLED_FILE if source == DEFAULT_DETECTOR else Path(source)
    if path.suffix == SUFFIX or is_model_file(path):
        return TwoStage.read(path)
    return YuNet(path.read_bytes())

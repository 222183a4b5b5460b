"""What the detector's backends share: their interface, and the resizing for image pyramids."""

from collections.abc import Callable
from typing import Protocol

import cv2
import numpy as np

from facepin.geometry import Array, Floats, Pixels
from facepin.model.card import ModelCard

DEFAULT_THRESHOLD = 0.7
SURE_SCORE = 0.95  # A detection with less is doubtful: the pipeline asks its landmarks too.
LONGEST_SIDE = 4096  # No photo is enlarged past this, in pixels.
# OpenCV hands larger results to its thread pool, whose threads then spin while they wait for more.
# Working in bands of this many pixels avoids that, and leaves the program's OpenCV settings alone.
_BAND_PIXELS = 2**16
POINT_NAMES = ["left_eye", "right_eye", "nose_tip", "left_mouth_corner", "right_mouth_corner"]

Check = Callable[[], object]
"""A callback that runs before each short step of a search or a job, and raises to cancel it."""


def never_cancel() -> None:
    """The default `Check`, which lets the work run to its end."""


class DetectorBackend(Protocol):
    """A network that finds face candidates. Sizes are in pixels of the picture passed to `find`."""

    card: ModelCard
    checksum: str
    needs_colour: bool
    smallest_face: float  # The size of the smallest face that it finds reliably.
    largest_face: float  # In a face larger than this, it may mistake a part for another face.
    suppresses_enclosing_boxes: (
        bool  # Set if it can mistake a head's surroundings, or its parts, for a face.
    )
    seconds_per_pixel: float

    def default_scale(self, width: int, height: int) -> float:
        """The factor by which a photo is resized if the caller gives no `min_size`."""

    def working_bytes(self, width: int, height: int) -> int:
        """The peak memory of `find` for a picture of this size, not counting the picture."""

    def find(
        self, picture: Pixels, threshold: float, check: Check, enough: int | None = None
    ) -> tuple[Floats, Floats]:
        """Return the points (N, 7, 2) and scores (N,) of candidates, which may overlap.

        The seven points are the box's top left and bottom right corners, then `POINT_NAMES`. Their
        origin is the picture's corner, not the centre of its first pixel. If `enough` is given,
        only that many of the largest faces are needed, so smaller ones may be left out.
        Candidates that were examined and score under `threshold` may be returned too.
        """


def to_grey(image: Pixels) -> Pixels:
    """Convert an RGB or RGBA image to grey, on the calling thread."""
    grey = np.empty(image.shape[:2], np.uint8)
    for top, bottom in _bands(grey):
        cv2.cvtColor(image[top:bottom], cv2.COLOR_RGB2GRAY, grey[top:bottom])
    return grey


def rescale(image: Array, scale: float) -> Array:
    """Resize an image by `scale`, without aliasing."""
    width, height = (max(1, round(side * scale)) for side in image.shape[1::-1])
    # Repeated halving averages the pixels, and is many times quicker than OpenCV's INTER_AREA.
    while image.shape[1] > 2 * width and image.shape[0] > 2 * height:
        image = _resize(image, image.shape[1] // 2, image.shape[0] // 2)
    return image if image.shape[:2] == (height, width) else _resize(image, width, height)


def halvings(image: Array, shortest_side: int) -> list[Array]:
    """An image pyramid, in which each level is half the size of the one before.

    It ends with the first level whose shorter side is at most `shortest_side`. An odd last row or
    column is dropped, so that coordinates halve exactly.
    """
    levels = [image]
    while min(image.shape[:2]) > shortest_side:
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = _resize(image[: 2 * height, : 2 * width], width, height)
        levels.append(image)
    return levels


def _resize(image: Array, width: int, height: int) -> Array:
    if image.shape[:2] != (2 * height, 2 * width):  # Only a halving gives the same result in bands.
        return cv2.resize(image, (width, height))
    half = np.empty((height, width, *image.shape[2:]), image.dtype)
    for top, bottom in _bands(half):
        cv2.resize(image[2 * top : 2 * bottom], (width, bottom - top), half[top:bottom])
    return half


def _bands(image: Array) -> list[tuple[int, int]]:
    rows = max(_BAND_PIXELS // image.shape[1], 1)
    return [(top, min(top + rows, len(image))) for top in range(0, len(image), rows)]

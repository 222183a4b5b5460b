"""What a design of detector has to offer."""

from collections.abc import Callable
from typing import Protocol

import cv2

from facepin.geometry import Array, Floats, Pixels
from facepin.model.card import ModelCard

DEFAULT_THRESHOLD = 0.7
LONGEST_SIDE = 4096  # No photo is enlarged past this, in pixels.
POINT_NAMES = ["left_eye", "right_eye", "nose_tip", "left_mouth_corner", "right_mouth_corner"]

Check = Callable[[], object]
"""Called before each short step of a search or a job, which it stops by raising."""


def never_cancel() -> None:
    """The check that never stops a search."""


class Search(Protocol):
    """Sizes are in pixels of the picture that it is given."""

    card: ModelCard
    checksum: str
    needs_colour: bool
    smallest_face: float  # that it finds reliably
    largest_face: float  # that it never mistakes parts of for faces
    suppresses_enclosing_boxes: bool  # whether it may take a face's surroundings for a larger face
    seconds_per_pixel: float

    def default_scale(self, width: int, height: int) -> float:
        """At most 1: how far a photo is reduced if the caller names no size of face."""

    def find(
        self, picture: Pixels, threshold: float, check: Check, enough: int | None = None
    ) -> tuple[Floats, Floats]:
        """Candidates, which may overlap: (N, 7, 2) of two box corners and five points, and scores.

        The origin is the picture's corner, not the centre of its first pixel. If only the `enough`
        largest faces are wanted, smaller ones may be left out.
        """


def rescale(image: Array, scale: float) -> Array:
    width, height = (max(1, round(side * scale)) for side in image.shape[1::-1])
    # Halving is many times quicker than OpenCV's area filter at other ratios.
    while image.shape[1] > 2 * width and image.shape[0] > 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[:2] == (height, width) else cv2.resize(image, (width, height))


def halvings(image: Array, shortest_side: int) -> list[Array]:
    """The image, and halves of halves until one's shorter side is at most `shortest_side`.

    An odd last row or column is dropped, so that coordinates halve exactly.
    """
    levels = [image]
    while min(image.shape[:2]) > shortest_side:
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * height, : 2 * width], (width, height))
        levels.append(image)
    return levels

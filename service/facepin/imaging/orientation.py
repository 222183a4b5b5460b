"""EXIF's eight orientations: an optional transposition of the stored pixels, then flips."""

import cv2

from facepin.arrays import Array, Pixels

ORIENTATION_TAG = 0x0112
_FLIPS_X = frozenset({2, 3, 6, 7})
_FLIPS_Y = frozenset({3, 4, 7, 8})


def valid_orientation(value: object) -> int:
    """Cameras write 0 and other nonsense, which viewers take as upright."""
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def is_sideways(orientation: int) -> bool:
    return orientation >= 5


def upright_view(stored: Pixels, orientation: int) -> Pixels:
    turned = stored.swapaxes(0, 1) if is_sideways(orientation) else stored
    return turned[:: -1 if orientation in _FLIPS_Y else 1, :: -1 if orientation in _FLIPS_X else 1]


def upright_copy(stored: Pixels, orientation: int) -> Pixels:
    """`upright_view`, but contiguous. OpenCV does this several times as fast as NumPy's copy."""
    pixels: Array = cv2.transpose(stored) if is_sideways(orientation) else stored
    if orientation in _FLIPS_X:
        pixels = cv2.flip(pixels, 1)
    if orientation in _FLIPS_Y:
        pixels = cv2.flip(pixels, 0)
    return pixels

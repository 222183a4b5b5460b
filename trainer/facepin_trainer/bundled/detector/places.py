"""Places in pictures: faces, things that may be faces, and things that are not."""

import numpy as np

from facepin.detection.two_stage import squares
from facepin.geometry import Array, as_complex, overlaps
from facepin.schemes import IBUG68

PLACE = np.dtype(
    [
        ("picture", "i4"),
        ("frame", "c8", 2),  # as `facepin.detection.two_stage` defines it
        ("width", "f4"),  # in face heights; NaN if unknown
        ("points", "c8", 5),  # from the frame's centre, in units of its axis; NaN if unknown
        ("score", "f4"),  # how much it looks like a face; for a known face, how often it is drawn
    ]
)
OTHER_WAY_UP = np.radians(100)  # A face that is turned further than this is not to be found.

PROFILE_SHARE = 3  # Real profiles are scarce, so each is drawn this many times as often.

_FOREHEAD = 0.3  # its height, as a share of the distance from the brows to the chin
_APART = 0.2  # Boxes that share less of their union do not show the same face.


def places(pictures: Array | int, frames: Array, scores: Array | float = 1) -> Array:
    """Places whose widths and points are unknown."""
    made = np.empty(len(frames), PLACE)
    made["picture"], made["frame"], made["score"] = pictures, frames, scores
    made["width"], made["points"] = np.nan, complex(np.nan, np.nan)
    return made


def labelled_faces(pictures: Array, landmarks: Array) -> Array:
    """From iBUG's 68 points (N, 68, 2), in pixels from each picture's corner."""
    points, five = as_complex(landmarks), as_complex(IBUG68.five_points(landmarks))
    down = points[:, [8, 48, 54]].mean(axis=1) - points[:, IBUG68.eyes].mean(axis=1)
    right = down / abs(down) / 1j
    upright = points / right[:, None]
    x1, x2 = upright.real.min(axis=1), upright.real.max(axis=1)
    brows, chin = upright.imag.min(axis=1), upright.imag.max(axis=1)
    height = (chin - brows) * (1 + _FOREHEAD)
    centres, axes = ((x1 + x2) / 2 + 1j * (chin - height / 2)) * right, height * right
    faces = places(pictures, np.column_stack([centres, axes]))
    faces["width"] = (x2 - x1) / height
    faces["points"] = (five - centres[:, None]) / axes[:, None]
    return faces


def shows_any(frames: Array, faces: Array) -> Array:
    """For each frame, whether it shows one of the frames `faces`, roughly the right way up."""
    turns = abs(np.angle(frames[:, 1:] / faces[:, 1]))
    near = overlaps(squares(frames), squares(faces)) >= _APART
    return np.asarray((near & (turns < OTHER_WAY_UP)).any(axis=1))

"""Boxes, points and labels, drawn on a copy of a picture."""

import threading
from collections.abc import Sequence

import cv2
import numpy as np

from facepin.aligner import Face
from facepin.geometry import Array, Pixels, checked_image
from facepin.schemes import SCHEMES
from facepin.tracking import TrackedFace

_SURE, _DOUBTFUL, _POINT, _INK = (0, 200, 120), (255, 90, 60), (255, 235, 60), (0, 0, 0)
_HIDDEN, _PUPIL = (110, 140, 255), (255, 255, 255)
_DOUBTFUL_BELOW = 0.5
_LARGEST_MARKS_AT = 1600  # pixels of face; marks grow with a face up to here
_SHIFT = 4  # OpenCV draws between pixels in fixed point, with this many fraction bits
_FONT = cv2.FontFace("sans")
_FONT_IN_USE = threading.Lock()  # A font keeps the size that it last drew at.


def draw_faces(
    image: Pixels,
    faces: Sequence[Face | TrackedFace],
    *,
    scheme: str | None = None,
) -> Pixels:
    """An RGB copy of `image` with each face's box, points, score and, if it is tracked, id.

    Args:
        image: uint8, grey or RGB.
        faces: From `Aligner.align` or `Tracker.update`. A doubtful face is drawn in red. If a
            face has point scores, its hidden points are blue rings rather than yellow dots.
        scheme: With `aligner.card.scheme`, lines join the points of a 68-point model.
    """
    image = checked_image(image)[..., :3]
    canvas = image.repeat(3, axis=2) if image.shape[2] == 1 else image.copy()
    draw_in_place(canvas, faces, scheme)
    return canvas


def draw_in_place(canvas: Pixels, faces: Sequence[Face | TrackedFace], scheme: str | None) -> None:
    """`draw_faces` without the copy. `canvas` must be contiguous RGB."""
    for face in faces:
        size = min(
            float(np.ptp(face.landmarks, axis=0).max()), max(canvas.shape), _LARGEST_MARKS_AT
        )
        weight = max(1, round(size / 200))
        colour = _DOUBTFUL if face.score is not None and face.score < _DOUBTFUL_BELOW else _SURE
        points = _fixed_point(face.landmarks)
        lines = [_fixed_point(face.box)[[0, 1, 2, 1, 2, 3, 0, 3, 0, 1]].reshape(-1, 2)]
        if scheme in SCHEMES:
            for name, indices in SCHEMES[scheme].regions.items():
                closed = name.endswith(("_eye", "_lip"))
                lines.append(points[[*indices, indices[0]] if closed else indices])
        cv2.polylines(canvas, lines, False, colour, weight, cv2.LINE_AA, _SHIFT)
        radius = round(max(0.6, size / 110) * 2**_SHIFT)
        scores = [1.0] * len(points) if face.point_scores is None else face.point_scores.tolist()
        for point, score in zip(points.tolist(), scores, strict=True):
            ink, stroke = (_HIDDEN, weight) if score < _DOUBTFUL_BELOW else (_POINT, cv2.FILLED)
            cv2.circle(canvas, point, radius, ink, stroke, cv2.LINE_AA, _SHIFT)
        for pupil in () if face.pupils is None else _fixed_point(face.pupils).tolist():
            cv2.circle(canvas, pupil, radius, _PUPIL, cv2.FILLED, cv2.LINE_AA, _SHIFT)
        label = f"#{face.id}" if isinstance(face, TrackedFace) else ""
        text = label if face.score is None else f"{label}  {face.score:.2f}".strip()
        if text:
            _draw_label(canvas, text, face.box[:2], max(11, round(size / 9)), colour)


def _fixed_point(coordinates: Array) -> Array:
    return np.array(np.rint(coordinates.clip(-1e6, 1e6) * 2**_SHIFT), np.int32)


def _draw_label(
    canvas: Pixels, text: str, corner: Array, height: int, colour: tuple[int, int, int]
) -> None:
    x, y = corner.clip((0, height), canvas.shape[1::-1]).astype(int).tolist()
    with _FONT_IN_USE:
        width = cv2.getTextSize((0, 0), text, (x, y), _FONT, height)[2]
        cv2.rectangle(canvas, (x, y - height), (x + width + 4, y), colour, cv2.FILLED)
        cv2.putText(canvas, text, (x + 2, y - height // 8), _INK, _FONT, height)

"""Drawing labelled samples as small tiles, for the contact sheet and the evaluation report."""

from collections.abc import Sequence

import cv2
import numpy as np

from facepin.errors import ImageError
from facepin.geometry import Array, Pixels
from facepin.imaging import read_image
from facepin.imaging.resample import resample
from facepin_trainer.datasets import Sample
from facepin_trainer.datasets.dataset import bounds

Colour = tuple[int, int, int]
TRUTH: Colour = (0, 230, 120)
PREDICTED: Colour = (255, 70, 70)
_WHITE: Colour = (255, 255, 255)
_BLACK: Colour = (0, 0, 0)
_TILE_SIDE = 280
_CAPTION_HEIGHT = 20
_COLUMNS = 6
_MAX_NAMED_POINTS = 32
# OpenCV draws at sub-pixel positions when given integers with this many fractional bits.
_SHIFT = 4
_FONT = cv2.FontFace("sans")


def comparison(sample: Sample, predicted: Array) -> Pixels:
    """A tile with the labelled and the predicted points, and a line between each pair."""
    tile, (truth, placed) = _crop(sample, [sample.points, predicted])
    for true, found in zip(truth, placed, strict=True):
        if not np.isnan(true + found).any():
            cv2.line(tile, _fixed_point(true), _fixed_point(found), _WHITE, 1, cv2.LINE_AA, _SHIFT)
    _draw_points(tile, truth, [TRUTH] * len(truth))
    _draw_points(tile, placed, [PREDICTED] * len(placed))
    return tile


def contact_sheet(samples: Sequence[Sample], names: Sequence[str], suspects: int) -> Pixels:
    """An RGB grid with a tile for each sample. The first `suspects` tiles get a red caption."""
    columns = min(_COLUMNS, len(samples))
    height = _TILE_SIDE + _CAPTION_HEIGHT
    sheet = np.zeros((-(-len(samples) // columns) * height, columns * _TILE_SIDE, 3), np.uint8)
    for index, sample in enumerate(samples):
        caption = np.full(
            (_CAPTION_HEIGHT, _TILE_SIDE, 3), (170, 0, 0) if index < suspects else 40, np.uint8
        )
        cv2.putText(caption, sample.image.name[-38:], (3, _CAPTION_HEIGHT - 5), _WHITE, _FONT, 13)
        top, left = index // columns * height, index % columns * _TILE_SIDE
        tile = np.vstack([_labelled(sample, names), caption])
        sheet[top : top + height, left : left + _TILE_SIDE] = tile
    return sheet


def _labelled(sample: Sample, names: Sequence[str]) -> Pixels:
    """One sample's tile. Points are coloured in rainbow order, so that swapped ones stand out."""
    tile, (points,) = _crop(sample, [sample.points])
    ramp = np.linspace(20, 235, len(points)).astype(np.uint8)[:, None]
    _draw_points(tile, points, cv2.applyColorMap(ramp, cv2.COLORMAP_TURBO)[:, 0, ::-1].tolist())
    if len(points) <= _MAX_NAMED_POINTS:
        for name, point in zip(names, points, strict=True):
            if not np.isnan(point).any():
                x, y = point.astype(int).tolist()
                cv2.putText(tile, name[:12], (x + 5, y - 2), _BLACK, _FONT, 12)
                cv2.putText(tile, name[:12], (x + 4, y - 3), _WHITE, _FONT, 12)
    return tile


def _crop(sample: Sample, shapes: list[Array]) -> tuple[Pixels, list[Array]]:
    """Crops a square tile around the shapes, and returns it with the shapes in its coordinates."""
    try:
        pixels = read_image(sample.image, colour=True).pixels
    except ImageError as error:
        raise ImageError(f"{sample.image}: {error}") from None
    x1, y1, x2, y2 = bounds(np.vstack(shapes))
    scale = _TILE_SIDE / (1.3 * max(x2 - x1, y2 - y1, 16))
    shift = _TILE_SIDE / 2 - scale * np.array([x1 + x2, y1 + y2]) / 2
    tile = resample(pixels, np.column_stack([scale * np.eye(2), shift]), _TILE_SIDE)
    return tile, [shape * scale + shift for shape in shapes]


def _draw_points(tile: Pixels, points: Array, colours: Sequence[Sequence[int]]) -> None:
    radius = (3 if len(points) <= _MAX_NAMED_POINTS else 2) << _SHIFT
    for point, colour in zip(points, colours, strict=True):
        if not np.isnan(point).any():
            cv2.circle(tile, _fixed_point(point), radius, colour, cv2.FILLED, cv2.LINE_AA, _SHIFT)


def _fixed_point(point: Array) -> list[int]:
    return [round(value * 2**_SHIFT) for value in point.tolist()]

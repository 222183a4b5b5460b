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
from facepin_trainer.datasets.points import are_numbers, numbered

Colour = tuple[int, int, int]
TRUTH: Colour = (0, 230, 120)
PREDICTED: Colour = (255, 70, 70)
_WHITE: Colour = (255, 255, 255)
_TILE_SIDE = 280
_CAPTION_HEIGHT = 20
_COLUMNS = 6
_MAX_NAMES_ON_TILE = 8
_MAX_MARKED_POINTS = 32
# The places to try for a point's mark: in these directions, at these distances in pixels.
_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (-1, -1), (1, 1), (-1, 1)])
_GAPS = np.arange(4, 80, 8)
# OpenCV draws at sub-pixel positions when given integers with this many fractional bits.
_SHIFT = 4
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.42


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
    """An RGB grid with a tile for each sample. The first `suspects` tiles get a red caption.

    Points are coloured in rainbow order, so that swapped ones stand out. If their names are too
    many to fit on a tile, the tiles show numbers, and a legend below the grid gives the names.
    """
    ramp = np.linspace(20, 235, len(names)).astype(np.uint8)[:, None]
    colours = cv2.applyColorMap(ramp, cv2.COLORMAP_TURBO)[:, 0, ::-1].tolist()
    has_legend = _MAX_NAMES_ON_TILE < len(names) <= _MAX_MARKED_POINTS and not are_numbers(names)
    marks = numbered(len(names)) if has_legend else [name[:12] for name in names]
    columns = min(_COLUMNS, len(samples))
    height = _TILE_SIDE + _CAPTION_HEIGHT
    sheet = np.zeros((-(-len(samples) // columns) * height, columns * _TILE_SIDE, 3), np.uint8)
    for index, sample in enumerate(samples):
        caption = np.full(
            (_CAPTION_HEIGHT, _TILE_SIDE, 3), (170, 0, 0) if index < suspects else 40, np.uint8
        )
        _write(caption, sample.image.name[-38:], (3, _CAPTION_HEIGHT - 5))
        tile, (points,) = _crop(sample, [sample.points])
        if len(names) <= _MAX_MARKED_POINTS:
            _draw_marks(tile, points, marks)
        _draw_points(tile, points, colours)
        top, left = index // columns * height, index % columns * _TILE_SIDE
        sheet[top : top + height, left : left + _TILE_SIDE] = np.vstack([tile, caption])
    return np.vstack([sheet, _legend(names, colours, columns)]) if has_legend else sheet


def _legend(names: Sequence[str], colours: Sequence[Sequence[int]], columns: int) -> Pixels:
    """Each point's colour, number and name, in columns as wide as the tiles."""
    rows = -(-len(names) // columns)
    legend = np.zeros(((rows + 1) * _CAPTION_HEIGHT, columns * _TILE_SIDE, 3), np.uint8)
    for index, (name, colour) in enumerate(zip(names, colours, strict=True)):
        x, y = index // rows * _TILE_SIDE + 12, (index % rows + 1) * _CAPTION_HEIGHT
        cv2.circle(legend, (x, y), 6, colour, cv2.FILLED, cv2.LINE_AA)
        _write(legend, f"{index}  {name[:30]}", (x + 12, y + 5))
    return legend


def _draw_marks(tile: Pixels, points: Array, marks: Sequence[str]) -> None:
    """Writes each point's mark in the nearest free place, with a line to it if that is far."""
    present = np.flatnonzero(~np.isnan(points).any(axis=1))
    # Each rectangle that is taken is a row of its centre's x and y, half width and half height.
    taken = np.column_stack([points[present], np.full((len(present), 2), 3)])
    texts = []
    for index in present.tolist():
        width = cv2.getTextSize(marks[index], _FONT, _FONT_SCALE, 1)[0][0]
        half = np.array([width / 2 + 1, 6])
        centres = points[index] + _DIRECTIONS * (half + _GAPS[:, None, None])
        centres = centres.reshape(-1, 2).clip(half, _TILE_SIDE - half)
        overlaps = (np.abs(centres[:, None] - taken[:, :2]) < half + taken[:, 2:]).all(axis=2)
        best = int(overlaps.sum(axis=1).argmin())
        taken = np.vstack([taken, [*centres[best], *half]])
        if best >= len(_DIRECTIONS):
            end = points[index].clip(centres[best] - half, centres[best] + half)
            start = _fixed_point(points[index])
            cv2.line(tile, start, _fixed_point(end), _WHITE, 1, cv2.LINE_AA, _SHIFT)
        texts.append((marks[index], np.hstack([centres[best] - half, centres[best] + half])))
    for text, corners in texts:
        left, top, right, bottom = map(round, corners.tolist())
        tile[top:bottom, left:right] //= 3
        _write(tile, text, (left + 1, bottom - 2))


def _write(picture: Pixels, text: str, origin: tuple[int, int]) -> None:
    cv2.putText(picture, text, origin, _FONT, _FONT_SCALE, _WHITE, 1, cv2.LINE_AA)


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
    radius = (3 if len(points) <= _MAX_MARKED_POINTS else 2) << _SHIFT
    for point, colour in zip(points, colours, strict=True):
        if not np.isnan(point).any():
            cv2.circle(tile, _fixed_point(point), radius, colour, cv2.FILLED, cv2.LINE_AA, _SHIFT)


def _fixed_point(point: Array) -> list[int]:
    return [round(value * 2**_SHIFT) for value in point.tolist()]

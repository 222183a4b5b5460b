"""Testing against the images whether a file's coordinates were interpreted correctly.

Files seldom state their units, the direction of y, or whether EXIF orientation was applied. Under
the right convention the shapes lie inside their images, and the patch around a given landmark looks
similar from one image to the next. If another convention fits better, that is reported as an error.
Coordinates are never corrected by guessing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facepin.errors import FacepinError
from facepin.geometry import Array, Pixels, as_pairs
from facepin.imaging import read_image
from facepin_trainer.datasets.coordinates import in_pixels
from facepin_trainer.datasets.dataset import Finding, ReadOptions, Sample, Units
from facepin_trainer.datasets.formats.records import Labels, RawSample
from facepin_trainer.shapes import as_complex, centred, mean_shape, radius

# A function that changes a record's conventions, such as its units or the direction of y.
Interpretation = Callable[[RawSample], RawSample]
Labelled = Sequence[tuple[RawSample, Sample]]

# The comparison needs a few images, and is limited to a subsample so that it stays quick.
_MIN_IMAGES = 4
_MAX_IMAGES = 16
_MAX_SHAPES = 200
_MAX_POINTS = 24
_PATCH_SIDE = 9
# If the shapes stay within this fraction of the image's size from the origin, their coordinates are
# probably not pixels.
_CORNER = 0.15
_UNITS: dict[Units, str] = {
    "scale": "in real units, to be divided by their scale",
    "fractions": "fractions of the image's size",
    "percent": "in percent of the image's size",
}


class _Alternative(NamedTuple):
    """Another way to interpret a file, with the advice to print if it fits the images better."""

    convention: str
    advice: str
    reading: Interpretation


def check_conventions(
    path: Path, labels: Labels, labelled: Labelled, options: ReadOptions
) -> list[Finding]:
    """Returns a finding if the images contradict, or cannot confirm, how `path` was interpreted.

    `labelled` pairs each record of the file with the sample that was made from it.
    """
    usable = [(record, sample) for record, sample in labelled if sample.size]
    if not usable:
        return []
    rotated = [each for each in usable if each[1].orientation != 1]
    subset, first = _subsample(usable, _MAX_SHAPES), usable[0][0]
    others = [
        each
        for each in _alternatives(labels, first, rotated, options)
        if _fits(each.reading, subset)
    ]
    if options.units is None and not _fits(_unchanged, subset):
        guesses = (each.advice for each in others if each.convention != "y")
        guess = next(guesses, "Were the images resized, or are the units not pixels?")
        topic = (
            "the points do not fit their images: they huddle in a corner or lie outside. "
            f"{guess} (--units pixels takes them as they are)"
        )
        return [Finding("error", topic, str(path), skippable=False)]
    by_image = {each[1].image: each for each in (*_subsample(subset), *_subsample(rotated))}
    gains = _similarity_gains([each.reading for each in others], list(by_image.values()))
    if max(gains, default=0) > 0:
        advice = others[np.argmax(gains)].advice
        topic = f"the points match the images better when read otherwise. {advice}"
        return [Finding("error", topic, str(path), skippable=False)]
    # TPS's y is defined to point up, so only a table's needs to be confirmed.
    if not labels.y_axis_assumed or first.y_up:
        return []
    if any(each.convention == "y" and gain < 0 for each, gain in zip(others, gains, strict=True)):
        return [Finding("note", "y points down, as the images confirm", str(path))]
    topic = (
        "y is taken to point down, which neither the table nor its images confirm. "
        "If it came from a TPS file, pass --y-axis up; if not, --y-axis down"
    )
    return [Finding("warning", topic, str(path))]


def _unchanged(record: RawSample) -> RawSample:
    return record


def _alternatives(
    labels: Labels, first: RawSample, rotated: Labelled, options: ReadOptions
) -> Iterator[_Alternative]:
    """Yields the other conventions that neither the file nor an option rules out.

    `first` is any record of the file, and `rotated` holds those with an EXIF orientation.
    """
    if options.units is None and first.units == "pixels":
        for units, meaning in _UNITS.items():
            if units != "scale" or first.scale:
                advice = f"They seem to be {meaning}: if so, pass --units {units}"
                yield _Alternative("units", advice, partial(replace, units=units))
    if options.exif is None and rotated:
        ignored = rotated[0][0].exif_ignored
        seen, taken = ("applied", "ignored") if ignored else ("ignored", "applied")
        advice = (
            f"The labelling tool seems to have {seen} the images' EXIF orientation: "
            f"pass --exif {seen} (or --exif {taken})"
        )
        yield _Alternative("exif", advice, partial(replace, exif_ignored=not ignored))
    if labels.y_axis_assumed:
        seen, taken = ("down", "up") if first.y_up else ("up", "down")
        advice = f"The y axis seems to point {seen}: pass --y-axis {seen} (or --y-axis {taken})"
        yield _Alternative("y", advice, partial(replace, y_up=not first.y_up))
    if labels.y_axis_assumed and labels.columns_assumed:
        advice = "The columns seem to be every x, then every y: head them x1,x2 ... y1,y2 ..."
        yield _Alternative(
            "columns", advice, lambda each: replace(each, points=each.points.reshape(2, -1).T)
        )


def _subsample(labelled: Labelled, most: int = _MAX_IMAGES) -> Labelled:
    """Returns at most `most` evenly spaced items."""
    return labelled[:: 1 + len(labelled) // (most + 1)]


def _pixel_shapes(reading: Interpretation, labelled: Labelled) -> Array:
    """The (N, P, 2) points in pixels, under the given interpretation."""
    return np.stack(
        [in_pixels(reading(record), sample.size, sample.orientation) for record, sample in labelled]
    )


def _fits(reading: Interpretation, labelled: Labelled) -> bool:
    """Whether most shapes lie mainly inside their images, and not all in the origin's corner."""
    sizes = np.array([sample.known_size for _, sample in labelled])[:, None]
    placed = _pixel_shapes(reading, labelled) / sizes
    outside = (np.abs(placed - 0.5) > 0.55).any(axis=2).sum(axis=1)
    are_outside = np.mean(outside > (~np.isnan(placed[..., 0])).sum(axis=1) / 3) > 0.5
    unflipped = partial(replace, y_up=False, exif_ignored=False)
    from_origin = np.abs(_pixel_shapes(lambda each: unflipped(reading(each)), labelled))
    are_in_corner = np.percentile(np.nanmax(from_origin / sizes, axis=(1, 2)), 90) < _CORNER
    if len({sample.image for _, sample in labelled}) >= _MIN_IMAGES:
        return not (are_outside or are_in_corner)
    # With so few images, small objects may lie in a corner by chance. That counts against the units
    # only if they lie within the first pixel, or if the file has a scale.
    return not (are_in_corner and (np.nanmax(from_origin) <= 1.5 or labelled[0][0].scale))


def _similarity_gains(readings: list[Interpretation], labelled: Labelled) -> list[float]:
    """For each interpretation, how much more alike it makes the landmarks' patches across images.

    The gain is a difference of mean correlations, relative to the current interpretation. It is 0
    if the difference is not significant.
    """
    if not readings or len(labelled) < _MIN_IMAGES:
        return [0.0] * len(readings)
    shapes = np.stack([_pixel_shapes(reading, labelled) for reading in (_unchanged, *readings)])
    steps = np.stack([_patch_steps(each) for each in shapes])
    shapes = shapes[:, :, :: 1 + shapes.shape[2] // _MAX_POINTS]
    patches = np.zeros((*shapes.shape[:3], _PATCH_SIDE**2))
    for index, (_, sample) in enumerate(labelled):
        # An image that cannot be decoded is skipped here. Training or evaluation reports it later.
        with suppress(FacepinError):
            pixels = read_image(sample.image).pixels
            for at in range(len(shapes)):
                patches[at, index] = _patches(pixels, shapes[at, index], steps[at, index])
    # Correlate each patch with the patches of the same landmark in the other images, and average.
    elsewhere = patches.sum(axis=1, keepdims=True) - patches
    current, *alternatives = (patches * elsewhere).sum(axis=-1) / (len(labelled) - 1)
    # Compare only the landmarks that an alternative moves.
    moved = np.abs(shapes[1:] - shapes[0]).max(axis=-1) > 0
    return [
        _significant_difference(other[at], current[at])
        for other, at in zip(alternatives, moved, strict=True)
    ]


def _significant_difference(first: Array, second: Array) -> float:
    """The mean of `first - second` if it is both large and statistically significant, else 0."""
    if len(first) < _MIN_IMAGES:
        return 0.0
    gain = float(np.mean(first - second))
    standard_error = np.std(first - second) / np.sqrt(len(first))
    least = max(0.1, 4 * standard_error, min(first.mean(), second.mean()) / 2)
    return gain if abs(gain) > least else 0.0


def _patch_steps(points: Array) -> Array:
    """For each of (N, P, 2) shapes, the step between neighbouring patch pixels, as x + iy.

    The step follows the object's size and rotation, so that patches are comparable between images.
    """
    shapes = as_complex(points)
    turn = np.nansum(centred(shapes) * mean_shape(points).conjugate(), axis=1)
    return np.asarray(np.maximum(1, radius(shapes) / 3 / _PATCH_SIDE) * np.exp(1j * np.angle(turn)))


def _patches(pixels: Pixels, points: Array, patch_step: complex) -> Array:
    """Samples a square patch around each point, as a row of zero mean and a norm of 1 or less."""
    # OpenCV remaps only images of under 32,767 pixels a side.
    step = max(min(abs(patch_step), min(pixels.shape)), max(pixels.shape) / 30_000)
    small = cv2.resize(pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    offsets = np.arange(_PATCH_SIDE) - _PATCH_SIDE // 2
    grid = (offsets + 1j * offsets[:, None]).ravel() * patch_step
    where = (np.nan_to_num(as_complex(points))[:, None] + grid + (0.5 + 0.5j)) / step - (0.5 + 0.5j)
    rows = cv2.remap(
        small, as_pairs(where), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    rows = rows.astype(np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    is_inside = ((points >= 0) & (points < pixels.shape[::-1])).all(axis=1, keepdims=True)
    # Adding 2 grey levels to the deviation damps blank background, which looks alike everywhere.
    return np.asarray(is_inside * rows / (_PATCH_SIDE * (rows.std(axis=1, keepdims=True) + 2)))

"""Random boxes on views, which imitate the boxes that users and face detectors supply."""

from dataclasses import dataclass

import numpy as np

from facepin.engine import transforms
from facepin.geometry import Array, Floats, as_pairs, tight_box
from facepin.model.arrays import Model
from facepin_trainer.augment.augmenter import Rng, Views
from facepin_trainer.settings import Settings

# A detector's box is drawn relative to the tight box around the points, in sides of that box.
# It has a random shift, and sits higher because detectors include some of the forehead.
_DETECTOR_SHIFT, _DETECTOR_LIFT = 0.08, 0.05
_DETECTOR_LOG_SIZES = (-0.2, 0.05, 0.4)  # A triangular distribution: minimum, mode and maximum.
_FOREHEAD_LIFT, _FOREHEAD_SIZE = 0.16, 1.09  # For detectors that include the whole forehead.
_OUTLIER_SHIFT, _OUTLIER_LOG_SIZES = 0.25, (-0.7, 0.0, 0.7)


@dataclass(frozen=True, eq=False)
class Placed:
    """Boxes placed on a batch of views. The boxes of one view are consecutive."""

    transforms: Floats
    """The engine's transform from box units to pixels, one row for each box."""
    views: Array
    """(boxes,): the index of the view that each box is on."""

    def in_units(self, points: Array) -> Array:
        """Converts complex pixels, (boxes, points), to box units. The boxes are upright squares."""
        centres, sides = self._squares()
        return np.asarray((points - centres) / sides, np.complex64)

    def in_pixels(self, shapes: Array) -> Array:
        centres, sides = self._squares()
        return np.asarray(shapes * sides + centres)

    def _squares(self) -> tuple[Array, Array]:
        rows = self.transforms[..., None]
        return rows[:, transforms.X] + 1j * rows[:, transforms.Y], rows[:, transforms.XX]


def draw_boxes(
    rng: Rng, views: Views, repeats: int, settings: Settings, stray: float = 0
) -> tuple[Array, Array]:
    """Returns the complex centres and the sides of `repeats` random boxes for each view.

    A fraction `stray` of them is moved and resized far more, to give examples of failed fits.
    """
    shape = (len(views.centres), repeats)

    def shifts() -> Array:
        return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)

    centres = views.centres[:, None] + views.side * settings.box_jitter * shifts()
    sides = views.side * np.exp(rng.normal(0, settings.box_jitter, shape))

    middles, tight = tight_box(views.filled[:, None])
    moved = _DETECTOR_SHIFT * shifts() - 1j * _DETECTOR_LIFT
    sizes = np.exp(rng.triangular(*_DETECTOR_LOG_SIZES, shape))
    kinds = rng.random(shape)
    detected = kinds < settings.detector_boxes
    is_tall = kinds < settings.detector_boxes * settings.forehead_boxes
    moved = np.where(is_tall, (moved + 1j * _DETECTOR_LIFT) / 2 - 1j * _FOREHEAD_LIFT, moved)
    sizes = np.where(is_tall, _FOREHEAD_SIZE * np.sqrt(sizes), sizes)
    centres = np.where(detected, middles + tight * moved, centres)
    sides = np.where(detected, tight * sizes, sides)
    if stray:
        is_stray = rng.random(shape) < stray
        centres = centres + is_stray * views.side * _OUTLIER_SHIFT * shifts()
        sides *= np.exp(is_stray * rng.triangular(*_OUTLIER_LOG_SIZES, shape))
    return centres.reshape(-1), sides.reshape(-1)


def place(model: Model, views: Views, centres: Array, sides: Array) -> Placed:
    """Builds the engine's transforms for the boxes. Each may read pixels of its own view only."""
    half = sides * (0.5 + 0.5j)
    boxes = as_pairs(np.stack([centres - half, centres + half], axis=1)).reshape(-1, 4)
    placed = transforms.from_boxes(model, boxes)
    which = np.repeat(np.arange(len(views.centres)), len(boxes) // len(views.centres))
    size = views.image.shape[1]
    top = size * which[:, None]
    rows = placed[:, transforms.WINDOW][:, 1::2]
    rows[:] = rows.clip(top, top + size - 1)
    return Placed(placed, which)

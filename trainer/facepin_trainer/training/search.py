"""Plans a model's retries, and its search for an object that may lie anywhere in its box.

A model that searches learns the object upright and centred, in a frame of the object's own.
Shapes are complex here, and a frame is a centre and a side that is turned with the object.
"""

from dataclasses import replace

import numpy as np

from facepin.errors import OptionError
from facepin.geometry import Array, as_complex, as_pairs, similarity
from facepin.model.arrays import MAX_SEARCH_STARTS, Retries
from facepin_trainer.augment.crop_cache import CropCache, box_frames, load_cache
from facepin_trainer.datasets import Dataset
from facepin_trainer.settings import Settings
from facepin_trainer.shapes import mean_shape

# A box that is too large or too small, the three other quarter turns, and four shifts.
_FACE_TURNS = (0.55, 1.4, 1j, -1, -1j, 1, 1, 1, 1)
_FACE_SHIFTS = (0, 0, 0, 0, 0, 0.35, 0.35j, -0.35, -0.35j)
# A cascade copes by itself if nine objects in ten lie this near to the usual place and angle.
_NEAR_SHIFT, _NEAR_DEGREES = 0.25, 35
# Between the search's starts: in lengths of the object, in degrees, and as a factor of size.
_SHIFT_STEP, _DEGREES_STEP, _SIZE_STEP = 0.36, 30, 1.45
_BACKGROUNDS, _BACKGROUND_RESOLUTION = 600, 128


def face_retries(settings: Settings) -> Retries:
    starts = as_pairs(np.array([_FACE_TURNS, _FACE_SHIFTS]).T).reshape(-1, 4)
    return Retries(starts, sure=settings.retry_below, odd=0.16, plausible=0.6, keep=2, refits=1)


def roams(dataset: Dataset) -> bool:
    """Whether the objects lie too variously in their boxes for one start to find them."""
    if dataset.has_face_scheme or len(dataset.point_names) < 2:
        return False
    shifts, turns = _in_boxes(dataset, object_frames(dataset, None))
    distances = abs(shifts - shifts.mean()) / abs(turns)
    is_far = np.quantile(distances, 0.9) > _NEAR_SHIFT
    return bool(is_far or np.quantile(abs(_degrees_from_usual(turns)), 0.9) > _NEAR_DEGREES)


def object_frames(dataset: Dataset, mirror_order: Array | None) -> tuple[Array, Array]:
    """Each sample's frame, in which the object is 1 long and any axis of symmetry is upright."""
    if len(dataset.point_names) < 2:
        raise OptionError("a search needs at least two points, to tell the object's size and angle")
    mean = mean_shape(dataset.shapes())
    if mirror_order is not None:
        mean = mean * np.exp(0.5j * np.angle(-(mean @ mean[mirror_order]).conjugate()))
    corners = as_pairs(mean)
    middle = as_complex((corners.min(axis=0) + corners.max(axis=0)) / 2)
    mean = (mean - middle) / abs(mean - mean[:, None]).max()
    frames = []
    for shape in as_complex(dataset.shapes()):
        present = ~np.isnan(shape)
        frames.append(similarity(mean[present], shape[present]) if present.sum() > 1 else (0, 0))
    turns, centres = np.array(frames, complex).T
    # One point alone, or points on one spot, give no frame: the box's will do.
    box_centres, box_sides = box_frames(dataset)
    return np.where(turns == 0, box_centres, centres), np.where(turns == 0, box_sides, turns)


def roaming_retries(dataset: Dataset, frames: tuple[Array, Array]) -> Retries:
    """Starts at the sizes and angles that the labels show, all over the image or near its box."""
    shifts, turns = _in_boxes(dataset, frames)
    degrees = _degrees_from_usual(turns)
    if np.quantile(abs(degrees), 0.95) > 60:
        degrees = np.array([0, 360 - _DEGREES_STEP])
    angles = np.angle(turns.sum()) + np.radians(_steps(degrees.min(), degrees.max(), _DEGREES_STEP))
    low, high = np.quantile(np.log(abs(turns)), (0.03, 0.97))
    margin = min(np.log(_SIZE_STEP), high - low) / 2
    sizes = np.exp(_steps(low + margin, high - margin, np.log(_SIZE_STEP)))
    corners = as_pairs(shifts)
    if dataset.whole_image:
        sides = np.array([sample.size for sample in dataset.samples])
        half = (sides / np.sqrt(sides.prod(axis=1, keepdims=True))).max(axis=0) / 2
        corners = np.vstack([corners, half - sizes[0] / 4, sizes[0] / 4 - half])
    spacing = _SHIFT_STEP
    while True:
        moves = [
            (size * np.exp(1j * angle), complex(x, y))
            for size in sizes
            for x in _steps(corners[:, 0].min(), corners[:, 0].max(), spacing * size)
            for y in _steps(corners[:, 1].min(), corners[:, 1].max(), spacing * size)
            for angle in angles
        ]
        if len(moves) <= MAX_SEARCH_STARTS:
            break
        spacing *= 1.2
    starts = as_pairs(np.array(moves)).reshape(-1, 4)
    return Retries(starts, 0.5, 1.0, 0.5, keep=min(12, len(starts)), refits=2, roams=True)


def load_background(
    dataset: Dataset, frames: tuple[Array, Array], training: Array, like: CropCache
) -> CropCache | None:
    """Crops of the `training` images away from their object, weighted to go with `like`."""
    if not dataset.whole_image:  # Other objects, unlabelled, may lie about.
        return None
    rng = np.random.default_rng(0)
    chosen = rng.choice(training, _BACKGROUNDS)
    samples = [dataset.samples[index] for index in chosen]
    spots = as_complex(rng.random((len(chosen), 2)) * [sample.size for sample in samples])
    centres, turns = (part[chosen] for part in frames)
    away = np.flatnonzero(abs(spots - centres) > 0.7 * abs(turns))
    if not len(away):
        return None
    turns = turns * np.exp(2j * np.pi * rng.random(len(chosen)))
    shape, hidden = np.nanmean(like.shapes, axis=0), np.ones(len(dataset.point_names), bool)
    blanks = [
        replace(samples[at], points=as_pairs(spots[at] + turns[at] * shape), hidden=hidden)
        for at in away
    ]
    places = spots[away], turns[away]
    cache = load_cache(replace(dataset, samples=blanks), places, _BACKGROUND_RESOLUTION, False)
    share = 0.35 * like.emphasis.sum() / len(away)
    return replace(cache, emphasis=np.full(len(away), share), is_synthetic=np.ones(len(away), bool))


def _in_boxes(dataset: Dataset, frames: tuple[Array, Array]) -> tuple[Array, Array]:
    """The objects' frames in the units of their boxes."""
    centres, sides = box_frames(dataset)
    return (frames[0] - centres) / sides, frames[1] / sides


def _degrees_from_usual(turns: Array) -> Array:
    return np.asarray(np.degrees(np.angle(turns / turns.sum())))


def _steps(low: float, high: float, step: float) -> Array:
    """Evenly spaced values that leave no point of the range more than half a step away."""
    count = max(int(np.ceil((high - low) / step - 1e-6)) + (high - low > step), 1)
    return np.linspace(low, high, count) if count > 1 else np.array([(low + high) / 2])

"""Training batches for the proposal and refining networks: composited images and their targets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from facepin.detection.two_stage import (
    CELL,
    CELL_CENTRE,
    CROP_SIZE,
    CROP_SPAN,
    PROPOSAL_OUTPUTS,
    PROPOSED_HEIGHT,
    REFINEMENT_OUTPUTS,
)
from facepin.geometry import Array, Pixels, as_pairs
from facepin.model.network import record_type
from facepin_trainer.bundled.detector.canvases import Canvases
from facepin_trainer.bundled.detector.regions import MAX_ROLL, Pictures, regions

_CELLS = 6  # The proposal network's canvases are this many output cells across.
_QUARTERS = CELL * _CELLS / 4 * np.array([1 + 1j, 3 + 1j, 1 + 3j, 3 + 3j])
_HEIGHTS = 20, 50  # The face heights that it learns, in pixels: an octave, with some overlap.
_MIRROR_ORDER = [1, 0, 2, 4, 3]
_COVERED, _RELIT = 0.13, 0.17  # The shares of faces, and of negatives, that get each effect.
_MIN_WEIGHT, _MAX_WEIGHT = 0.01, 0.3  # A negative's sampling weight is its clipped score.


@dataclass(frozen=True)
class TrainingPool:
    """Everything that batches are sampled from. All but the first two fields hold `REGION`s."""

    pictures: Pictures
    scenes: Array  # the indices of the pictures that are whole scenes
    portraits: Array  # faces to cut out and paste; `score` is the sampling weight
    scene_faces: Array  # faces in the scenes, with the same meaning of `score`
    ignored: Array  # regions of scenes that may or may not be faces, and so add no loss
    negatives: Array  # hard negatives: regions of scenes that were wrongly proposed as faces


class Batch(NamedTuple):
    pictures: Pixels
    answers: Array
    """The targets, with a field for each output. A logit's is 0 or 1, and NaN adds no loss."""


class Examples:
    def __init__(self, pool: TrainingPool) -> None:
        self._pool = pool
        self._portrait_cdf = np.cumsum(pool.portraits["score"], dtype=float)
        self._face_cdf = np.cumsum(pool.scene_faces["score"], dtype=float)
        scenes = pool.pictures.levels[pool.scenes, 0]
        self._scene_sizes = np.column_stack([scenes["width"], scenes["height"]])
        self._scene_cdf = np.cumsum(self._scene_sizes.prod(axis=1), dtype=float)
        self._annotations = np.concatenate([pool.scene_faces, pool.ignored])
        self._annotations = self._annotations[
            np.argsort(self._annotations["picture"], kind="stable")
        ]
        self.negative_scores = pool.negatives["score"].copy()
        self.weigh_negatives()

    def weigh_negatives(self) -> None:
        """Resets the negatives' sampling weights from `negative_scores`, to favour hard ones."""
        self._mistake_cdf = np.cumsum(
            self.negative_scores.clip(_MIN_WEIGHT, _MAX_WEIGHT), dtype=float
        )

    def for_proposer(self, rng: Generator, count: int) -> Batch:
        """Each canvas is a scene with a face or a negative in one quarter, and pasted patches."""
        canvases = Canvases(self._pool.pictures, rng, count, CELL * _CELLS)
        centres = rng.permuted(np.tile(_QUARTERS, (count, 1)), axis=1)
        centres += _scatter(rng, (count, 4), 8) + _scatter(rng, (count, 1), 12)
        rolls = np.where(
            rng.random((count, 4)) < 0.3,
            rng.uniform(-60, 60, (count, 4)),
            rng.normal(0, 14, (count, 4)),
        )
        axes = _HEIGHTS[0] * (_HEIGHTS[1] / _HEIGHTS[0]) ** rng.random((count, 4))
        axes = axes * np.exp(1j * np.radians(rolls))
        frames = np.stack([centres, axes], axis=-1)

        scenes = self._negatives(rng, count)[0]
        is_face, is_patch = np.zeros((2, count, 4), bool)
        if len(self._pool.scene_faces):
            is_face[:, 0] = rng.random(count) < 0.4
            scenes[is_face[:, 0]] = self._scene_faces(rng, is_face[:, 0].sum())
        stretches = canvases.fill(np.arange(count), scenes, frames[:, 0])

        draws = rng.random((count, 4))
        is_face[:, 1:], is_patch[:, 1:] = draws[:, 1:] < 0.3, draws[:, 1:] < 0.55
        is_patch[:, 0] = is_face[:, 0] & (draws[:, 0] < 0.4)
        indices, quarters = np.nonzero(is_patch)
        patches = self._pasted_negatives(rng, len(indices), min_roll=135)[0]
        patches[is_face[is_patch]] = self._portraits(rng, is_face[is_patch].sum())
        canvases.paste(indices, patches, frames[is_patch], quarters == 0, looseness=1.4)
        is_shown = is_patch | (np.arange(4) == 0)
        self._degrade(rng, canvases, np.nonzero(is_shown)[0], frames[is_shown])

        answers = np.full((count, _CELLS, _CELLS), np.nan, record_type(PROPOSAL_OUTPUTS))
        answers["logit"] = 0
        _ignore_cells(answers, *self._annotations_on(scenes, frames[:, 0], stretches))
        _mark_faces(answers, np.nonzero(is_face)[0], frames[is_face])
        photos = canvases.photograph(edges=(CELL * _CELLS / 2 - 12, CELL * _CELLS / 2))
        return Batch(photos, answers)

    def for_refiner(self, rng: Generator, count: int) -> tuple[Batch, Array]:
        """Returns a batch of crops, and the index of the hard negative in each, or -1."""
        canvases = Canvases(self._pool.pictures, rng, count, CROP_SIZE)
        is_face = np.arange(count) < 0.45 * count
        # Misalign each crop as much as a proposal would be, or as a once-refined one would be.
        spread = np.where(rng.random(count) < 0.55, 1, 0.35) * np.where(is_face, 1, 0.6)
        shifts = rng.normal(0, 0.085, (count, 2)) @ (1, 1j) * spread
        turns = rng.normal(0, (0.15, 0.25), (count, 2)) @ (1, 1j) * spread
        frames = np.column_stack([shifts, np.exp(turns)]) * CROP_SIZE / CROP_SPAN
        frames[:, 0] += CROP_SIZE / 2 * (1 + 1j)

        draws = rng.random(count)
        on_head = is_face & (draws < 0.45) & bool(len(self._pool.scene_faces))
        is_patch = np.where(is_face, ~on_head | (draws < 0.25), draws < 0.3)
        shown, negatives = self._negatives(rng, count)
        shown[is_patch] = self._random_regions(rng, is_patch.sum())
        shown[on_head] = self._scene_faces(rng, on_head.sum())
        stretches = canvases.fill(np.arange(count), shown, frames)

        indices = np.flatnonzero(is_patch)
        shown[indices], negatives[indices] = self._pasted_negatives(rng, len(indices), min_roll=80)
        shown[is_patch & is_face] = self._portraits(rng, (is_patch & is_face).sum())
        stretches[indices] = canvases.paste(
            indices, shown[indices], frames[indices], on_head[indices], looseness=2
        )
        self._degrade(rng, canvases, np.arange(count), frames)

        points = shown["points"].real * stretches[:, None] + 1j * shown["points"].imag
        points = np.where(stretches[:, None] < 0, points[:, _MIRROR_ORDER], points)
        points = shifts[:, None] + np.exp(turns)[:, None] * points
        answers = np.empty(count, record_type(REFINEMENT_OUTPUTS))
        answers["move"] = as_pairs(np.column_stack([shifts, turns])).reshape(count, 4)
        answers["log_aspect"] = np.log(shown["width"] * abs(stretches))
        answers["points"] = as_pairs(points)
        answers[~is_face], negatives[is_face] = np.nan, -1
        answers["logit"] = is_face
        return Batch(canvases.photograph(edges=(9, CROP_SIZE / 2)), answers), negatives

    def _portraits(self, rng: Generator, count: int) -> Array:
        return self._pool.portraits[_draw(rng, self._portrait_cdf, count)]

    def _scene_faces(self, rng: Generator, count: int) -> Array:
        return self._pool.scene_faces[_draw(rng, self._face_cdf, count) if count else []]

    def _random_regions(self, rng: Generator, count: int) -> Array:
        scenes = _draw(rng, self._scene_cdf, count)
        centres = (self._scene_sizes[scenes] * rng.uniform(0.05, 0.95, (count, 2))) @ (1, 1j)
        rolls = np.where(rng.random(count) < 0.5, 0, rng.uniform(-np.pi, np.pi, count))
        axes = PROPOSED_HEIGHT * 2 ** (2.5 * rng.random(count) ** 1.5) * np.exp(1j * rolls)
        return regions(self._pool.scenes[scenes], np.column_stack([centres, axes]))

    def _negatives(self, rng: Generator, count: int) -> tuple[Array, Array]:
        """Samples hard negatives and their indices, or random regions before any are mined."""
        if not len(self._mistake_cdf):
            return self._random_regions(rng, count), np.full(count, -1)
        indices = _draw(rng, self._mistake_cdf, count)
        return self._pool.negatives[indices], indices

    def _pasted_negatives(self, rng: Generator, count: int, min_roll: float) -> tuple[Array, Array]:
        """Negatives to paste like the positives, so that a pasted edge does not signal a face.

        These are hard negatives, parts of faces, and faces rolled by `min_roll` degrees or more.
        """
        negatives, indices = self._negatives(rng, count)
        chosen = np.flatnonzero(rng.random(count) < 0.35)
        faces, is_part = self._portraits(rng, len(chosen)), rng.random(len(chosen)) < 0.5
        centres, axes = faces["frame"].T
        centres += is_part * axes * _scatter(rng, is_part.shape, 0.45)
        turns = np.exp(1j * np.radians(rng.uniform(min_roll, 360 - min_roll, len(chosen))))
        axes *= np.where(is_part, rng.uniform(0.22, 0.42, len(chosen)), turns)
        negatives[chosen], indices[chosen] = faces, -1
        return negatives, indices

    def _degrade(self, rng: Generator, canvases: Canvases, indices: Array, frames: Array) -> None:
        for degrade, share in ((canvases.relight, _RELIT), (canvases.cover, _COVERED)):
            chosen = rng.random(len(indices)) < share
            degrade(indices[chosen], self._random_regions(rng, chosen.sum()), frames[chosen])

    def _annotations_on(
        self, scenes: Array, frames: Array, stretches: Array
    ) -> tuple[Array, Array]:
        """For each face or ignored region in the backgrounds, its canvas and its frame there."""
        first, after = (
            np.searchsorted(self._annotations["picture"], scenes["picture"], side)
            for side in ("left", "right")
        )
        counts = after - first
        indices = np.repeat(np.arange(len(scenes)), counts)
        annotations = self._annotations["frame"][
            np.arange(len(indices)) + (after - counts.cumsum())[indices]
        ]
        source, target = scenes["frame"][indices], frames[indices]
        # Mirror the downward axis, as a mirrored rightward axis would turn the frame upside down.
        own = (
            np.column_stack([annotations[:, 0] - source[:, 0], annotations[:, 1] * 1j])
            / source[:, 1:]
        )
        moved = (own.real * stretches[indices, None] + 1j * own.imag) * target[:, 1:]
        return indices, np.column_stack([target[:, 0] + moved[:, 0], moved[:, 1] / 1j])


def _draw(rng: Generator, cdf: Array, count: int) -> Array:
    return np.asarray(np.searchsorted(cdf, rng.random(count) * cdf[-1]))


def _scatter(rng: Generator, shape: tuple[int, ...], reach: float) -> Array:
    return np.asarray(rng.uniform(-reach, reach, (*shape, 2)) @ (1, 1j))


def _from_cells(frames: Array) -> tuple[Array, Array]:
    """Each frame's complex offset from each cell, (N, cells, cells), and its Chebyshev length."""
    steps = CELL * np.arange(_CELLS)
    offsets = frames[:, 0, None, None] - (steps + 1j * steps[:, None] + CELL_CENTRE)
    return offsets, np.maximum(abs(offsets.real), abs(offsets.imag))


def _ignore_cells(answers: Array, canvases: Array, frames: Array) -> None:
    """Takes the cells near these frames out of the classification loss."""
    heights = abs(frames[:, 1])
    findable = (heights > 0.6 * _HEIGHTS[0]) & (heights < 1.7 * _HEIGHTS[1])
    findable &= abs(np.angle(frames[:, 1])) < MAX_ROLL
    reach = np.maximum(0.9 * CELL, 0.5 * heights[findable])[:, None, None]
    faces, rows, columns = np.nonzero(_from_cells(frames[findable])[1] <= reach)
    answers["logit"][canvases[findable][faces], rows, columns] = np.nan


def _mark_faces(answers: Array, canvases: Array, frames: Array) -> None:
    """Makes the nearest cell a positive. It and its neighbours also get the frame as a target."""
    _ignore_cells(answers, canvases, frames)
    offsets, distances = _from_cells(frames)
    nearest = distances.min(axis=(1, 2), keepdims=True)
    faces, rows, columns = np.nonzero(distances <= np.maximum(nearest, 0.8 * CELL))
    shifts = offsets[faces, rows, columns] / PROPOSED_HEIGHT
    changes = np.column_stack([shifts, np.log(frames[faces, 1] / PROPOSED_HEIGHT)])
    answers["move"][canvases[faces], rows, columns] = as_pairs(changes).reshape(-1, 4)
    faces, rows, columns = np.nonzero(distances <= nearest)
    answers["logit"][canvases[faces], rows, columns] = 1

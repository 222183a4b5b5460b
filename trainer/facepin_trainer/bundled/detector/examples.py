"""The two networks' training batches: canvases, and the answers that are right for them."""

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
from facepin.geometry import Array, Floats, Pixels, as_pairs
from facepin_trainer.bundled.detector.canvases import Canvases
from facepin_trainer.bundled.detector.pictures import Pictures
from facepin_trainer.bundled.detector.places import OTHER_WAY_UP, places

_CELLS = 6  # across a canvas of the proposal network
_QUARTERS = CELL * _CELLS / 4 * np.array([1 + 1j, 3 + 1j, 1 + 3j, 3 + 3j])
_HEIGHTS = 20, 50  # of the faces that it learns: an octave, and some overlap
_MIRROR_ORDER = [1, 0, 2, 4, 3]
_COVERED, _RELIT = 0.13, 0.17  # shares of the faces, and of the things that stand in their place
_EASIEST, _HARDEST = 0.01, 0.3  # A mistake is drawn in proportion to its score, within these.


@dataclass(frozen=True)
class Material:
    """What canvases are made of. All but the first two are arrays of `PLACE`."""

    pictures: Pictures
    scenes: Array  # indices of pictures
    portraits: Array  # faces to cut out and paste; `score` is how often each is drawn
    scene_faces: Array  # likewise
    doubtful: Array  # in scenes, and neither faces nor background for certain
    mistakes: Array  # in scenes, and certainly not faces


class Batch(NamedTuple):
    pictures: Pixels
    answers: Floats
    """The outputs come last, with 0 or 1 for a logit, and NaN where any answer will do."""


class Examples:
    def __init__(self, material: Material) -> None:
        self._material = material
        self._portrait_shares = np.cumsum(material.portraits["score"], dtype=float)
        self._face_shares = np.cumsum(material.scene_faces["score"], dtype=float)
        self._scene_sizes = material.pictures.levels[material.scenes, 0, 1:]
        self._scene_shares = np.cumsum(self._scene_sizes.prod(axis=1), dtype=float)
        self._marks = np.concatenate([material.scene_faces, material.doubtful])
        self._marks = self._marks[np.argsort(self._marks["picture"], kind="stable")]
        self.mistake_scores = material.mistakes["score"].copy()
        self.weigh_mistakes()

    def weigh_mistakes(self) -> None:
        """Draw mistakes by `mistake_scores` as they are now, so that hard ones come more often."""
        self._mistake_shares = np.cumsum(self.mistake_scores.clip(_EASIEST, _HARDEST), dtype=float)

    def for_proposer(self, rng: Generator, count: int) -> Batch:
        """Each canvas is a scene, with a face or a mistake in one quarter, and cuttings."""
        canvases = Canvases(self._material.pictures, rng, count, CELL * _CELLS)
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

        scenes = self._mistakes(rng, count)[0]
        is_face, is_cutting = np.zeros((2, count, 4), bool)
        if len(self._material.scene_faces):
            is_face[:, 0] = rng.random(count) < 0.4
            scenes[is_face[:, 0]] = self._scene_faces(rng, is_face[:, 0].sum())
        stretches = canvases.fill(np.arange(count), scenes, frames[:, 0])

        luck = rng.random((count, 4))
        is_face[:, 1:], is_cutting[:, 1:] = luck[:, 1:] < 0.3, luck[:, 1:] < 0.55
        is_cutting[:, 0] = is_face[:, 0] & (luck[:, 0] < 0.4)
        indices, quarters = np.nonzero(is_cutting)
        cuttings = self._decoys(rng, len(indices), least_turn=135)[0]
        cuttings[is_face[is_cutting]] = self._portraits(rng, is_face[is_cutting].sum())
        canvases.paste(indices, cuttings, frames[is_cutting], quarters == 0, looseness=1.4)
        is_shown = is_cutting | (np.arange(4) == 0)
        self._spoil(rng, canvases, np.nonzero(is_shown)[0], frames[is_shown])

        answers = np.full((count, _CELLS, _CELLS, PROPOSAL_OUTPUTS), np.nan, np.float32)
        answers[..., 0] = 0
        _leave_out(answers, *self._marks_on(scenes, frames[:, 0], stretches))
        _mark_faces(answers, np.nonzero(is_face)[0], frames[is_face])
        photos = canvases.photograph(edges=(CELL * _CELLS / 2 - 12, CELL * _CELLS / 2))
        return Batch(photos, answers)

    def for_refiner(self, rng: Generator, count: int) -> tuple[Batch, Array]:
        """Also returns which of the mistakes each crop shows, or -1."""
        canvases = Canvases(self._material.pictures, rng, count, CROP_SIZE)
        is_face = np.arange(count) < 0.45 * count
        # As far off as a proposal is, or as a first look is.
        spread = np.where(rng.random(count) < 0.55, 1, 0.35) * np.where(is_face, 1, 0.6)
        shifts = rng.normal(0, 0.085, (count, 2)) @ (1, 1j) * spread
        turns = rng.normal(0, (0.15, 0.25), (count, 2)) @ (1, 1j) * spread
        frames = np.column_stack([shifts, np.exp(turns)]) * CROP_SIZE / CROP_SPAN
        frames[:, 0] += CROP_SIZE / 2 * (1 + 1j)

        luck = rng.random(count)
        on_a_head = is_face & (luck < 0.45) & bool(len(self._material.scene_faces))
        is_cutting = np.where(is_face, ~on_a_head | (luck < 0.25), luck < 0.3)
        shown, mistakes = self._mistakes(rng, count)
        shown[is_cutting] = self._anywhere(rng, is_cutting.sum())
        shown[on_a_head] = self._scene_faces(rng, on_a_head.sum())
        stretches = canvases.fill(np.arange(count), shown, frames)

        indices = np.flatnonzero(is_cutting)
        shown[indices], mistakes[indices] = self._decoys(rng, len(indices), least_turn=80)
        shown[is_cutting & is_face] = self._portraits(rng, (is_cutting & is_face).sum())
        stretches[indices] = canvases.paste(
            indices, shown[indices], frames[indices], on_a_head[indices], looseness=2
        )
        self._spoil(rng, canvases, np.arange(count), frames)

        points = shown["points"].real * stretches[:, None] + 1j * shown["points"].imag
        points = np.where(stretches[:, None] < 0, points[:, _MIRROR_ORDER], points)
        points = shifts[:, None] + np.exp(turns)[:, None] * points
        answers = np.empty((count, REFINEMENT_OUTPUTS), np.float32)
        answers[:, 0] = is_face
        answers[:, 1:5] = as_pairs(np.column_stack([shifts, turns])).reshape(count, 4)
        answers[:, 5] = np.log(shown["width"] * abs(stretches))
        answers[:, 6:] = as_pairs(points).reshape(count, 10)
        answers[~is_face, 1:], mistakes[is_face] = np.nan, -1
        return Batch(canvases.photograph(edges=(9, CROP_SIZE / 2)), answers), mistakes

    def _portraits(self, rng: Generator, count: int) -> Array:
        return self._material.portraits[_draw(rng, self._portrait_shares, count)]

    def _scene_faces(self, rng: Generator, count: int) -> Array:
        return self._material.scene_faces[_draw(rng, self._face_shares, count) if count else []]

    def _anywhere(self, rng: Generator, count: int) -> Array:
        scenes = _draw(rng, self._scene_shares, count)
        centres = (self._scene_sizes[scenes] * rng.uniform(0.05, 0.95, (count, 2))) @ (1, 1j)
        rolls = np.where(rng.random(count) < 0.5, 0, rng.uniform(-np.pi, np.pi, count))
        axes = PROPOSED_HEIGHT * 2 ** (2.5 * rng.random(count) ** 1.5) * np.exp(1j * rolls)
        return places(self._material.scenes[scenes], np.column_stack([centres, axes]))

    def _mistakes(self, rng: Generator, count: int) -> tuple[Array, Array]:
        """Places, and their indices. Until mistakes are known, any place will do."""
        if not len(self._mistake_shares):
            return self._anywhere(rng, count), np.full(count, -1)
        indices = _draw(rng, self._mistake_shares, count)
        return self._material.mistakes[indices], indices

    def _decoys(self, rng: Generator, count: int, least_turn: float) -> tuple[Array, Array]:
        """What is pasted as faces are, lest the pasting give them away.

        These are mistakes, parts of faces, and faces turned by `least_turn` degrees or more.
        """
        decoys, indices = self._mistakes(rng, count)
        chosen = np.flatnonzero(rng.random(count) < 0.35)
        faces, is_part = self._portraits(rng, len(chosen)), rng.random(len(chosen)) < 0.5
        centres, axes = faces["frame"].T
        centres += is_part * axes * _scatter(rng, is_part.shape, 0.45)
        turns = np.exp(1j * np.radians(rng.uniform(least_turn, 360 - least_turn, len(chosen))))
        axes *= np.where(is_part, rng.uniform(0.22, 0.42, len(chosen)), turns)
        decoys[chosen], indices[chosen] = faces, -1
        return decoys, indices

    def _spoil(self, rng: Generator, canvases: Canvases, indices: Array, frames: Array) -> None:
        for spoil, share in ((canvases.relight, _RELIT), (canvases.cover, _COVERED)):
            chosen = rng.random(len(indices)) < share
            spoil(indices[chosen], self._anywhere(rng, chosen.sum()), frames[chosen])

    def _marks_on(self, scenes: Array, frames: Array, stretches: Array) -> tuple[Array, Array]:
        """The faces and doubtful places of filled canvases: which canvas, and the frames there."""
        first, after = (
            np.searchsorted(self._marks["picture"], scenes["picture"], side)
            for side in ("left", "right")
        )
        counts = after - first
        indices = np.repeat(np.arange(len(scenes)), counts)
        marks = self._marks["frame"][np.arange(len(indices)) + (after - counts.cumsum())[indices]]
        source, target = scenes["frame"][indices], frames[indices]
        # A frame's centre and its downward axis follow a mirror; its rightward axis does not.
        own = np.column_stack([marks[:, 0] - source[:, 0], marks[:, 1] * 1j]) / source[:, 1:]
        moved = (own.real * stretches[indices, None] + 1j * own.imag) * target[:, 1:]
        return indices, np.column_stack([target[:, 0] + moved[:, 0], moved[:, 1] / 1j])


def _draw(rng: Generator, cumulative_shares: Array, count: int) -> Array:
    return np.asarray(np.searchsorted(cumulative_shares, rng.random(count) * cumulative_shares[-1]))


def _scatter(rng: Generator, shape: tuple[int, ...], reach: float) -> Array:
    return np.asarray(rng.uniform(-reach, reach, (*shape, 2)) @ (1, 1j))


def _from_cells(frames: Array) -> tuple[Array, Array]:
    """Each frame's centre as seen from each cell (N, cells, cells), and the longer of its legs."""
    steps = CELL * np.arange(_CELLS)
    offsets = frames[:, 0, None, None] - (steps + 1j * steps[:, None] + CELL_CENTRE)
    return offsets, np.maximum(abs(offsets.real), abs(offsets.imag))


def _leave_out(answers: Floats, canvases: Array, frames: Array) -> None:
    """Lets the cells near these frames answer as they like."""
    heights = abs(frames[:, 1])
    findable = (heights > 0.6 * _HEIGHTS[0]) & (heights < 1.7 * _HEIGHTS[1])
    findable &= abs(np.angle(frames[:, 1])) < OTHER_WAY_UP
    reach = np.maximum(0.9 * CELL, 0.5 * heights[findable])[:, None, None]
    faces, rows, columns = np.nonzero(_from_cells(frames[findable])[1] <= reach)
    answers[canvases[findable][faces], rows, columns, 0] = np.nan


def _mark_faces(answers: Floats, canvases: Array, frames: Array) -> None:
    """The nearest cell has to find a face. Those beside it only have to place it."""
    _leave_out(answers, canvases, frames)
    offsets, distances = _from_cells(frames)
    nearest = distances.min(axis=(1, 2), keepdims=True)
    faces, rows, columns = np.nonzero(distances <= np.maximum(nearest, 0.8 * CELL))
    shifts = offsets[faces, rows, columns] / PROPOSED_HEIGHT
    changes = np.column_stack([shifts, np.log(frames[faces, 1] / PROPOSED_HEIGHT)])
    answers[canvases[faces], rows, columns, 1:] = as_pairs(changes).reshape(-1, 4)
    faces, rows, columns = np.nonzero(distances <= nearest)
    answers[canvases[faces], rows, columns, 0] = 1

"""The real faces and their variants as one list, with what is known of each part's visibility."""

from pathlib import Path

import numpy as np

from facepin.geometry import Array, Pixels
from facepin.model.close_ups import EYE_POINTS, MOUTH_POINTS
from facepin_trainer.bundled.close_ups.photos import read_photos
from facepin_trainer.labelling.visibility import turned_away

PARTS = [*EYE_POINTS, MOUTH_POINTS]
_HELD_OUT = 8  # Every eighth photo, with its variants, is kept to calibrate on.
_LEAST_COVERED, _COVERED_RANGE = 0.2, 0.35  # These map the teacher's probabilities to labels.
_LABELLED_SHARE = 0.6  # People's labels, if there are any, make up this share of the examples.


def part_means(values: Array) -> Array:
    """Averages values (..., 68) over the left eye, the right eye and the mouth: (..., 3)."""
    return np.stack([values[..., part].mean(axis=-1) for part in PARTS], axis=-1)


def parts_hidden(hidden: Array) -> Array:
    """How far each part counts as hidden, given its points: half an eye, or a third of a mouth."""
    return np.asarray(((part_means(hidden) - (0.3, 0.3, 0.2)) / (0.4, 0.4, 0.25)).clip(0, 1))


class Corpus:
    """`covers` are the teacher's labels of `photos`. `labelled` has people's labels."""

    def __init__(self, photos: Path, variants: Path, covers: Path, labelled: Path | None) -> None:
        real, altered = read_photos(photos), read_photos(variants)
        self._tables = [real, altered, *([read_photos(labelled)] if labelled else [])]
        self._firsts = np.cumsum([0, *map(len, self._tables)])
        self.is_labelled = np.arange(self._firsts[-1]) >= self._firsts[2]
        self.is_real = np.arange(self._firsts[-1]) < len(real)
        sources = np.concatenate(
            [np.arange(len(real)), *(table["photo"] for table in self._tables[1:])]
        )
        self.is_held_out = sources % _HELD_OUT == 0

        # The teacher is cautious, so its answers are sharpened. It also tends to take the mouth of
        # a turned face for a covered one.
        taught = np.load(covers) - _LEAST_COVERED
        taught[:, 2] -= np.interp(abs(real["yaw"]), (30, 55), (0, 0.3))
        taught = (taught / _COVERED_RANGE).clip(0, 1)[sources * ~self.is_labelled]
        # Nothing says whether a part is covered in a photo that people labelled.
        self.hidden = np.where(self.is_labelled[:, None], np.nan, taught)
        """(faces, 3): the probability that each eye and the mouth is hidden; NaN if unknown."""
        self.really_covered = np.nan_to_num(self.hidden)
        """The same, for real covers alone."""
        synthetic = np.concatenate(
            [
                np.zeros((len(real), 3)),
                *(parts_hidden(table["hidden"]) for table in self._tables[1:]),
            ]
        )
        self.hidden = np.where(synthetic > 0, np.fmax(self.hidden, synthetic), self.hidden)
        sines = np.sin(np.radians(self.column("yaw")))
        away = part_means(np.array([turned_away(np.array([0, 0, sine])) for sine in sines]))
        self.hidden[:, :2] = np.maximum(self.hidden[:, :2], (away[:, :2] - 0.5).clip(0) * 2)

        self.emphasis = (
            np.where(self.is_real, 1.5, 1) * ~self.is_held_out * (self.column("score") > 0.3)
        )
        """How often each face is drawn in training."""
        if labelled:
            own, others = (
                self.emphasis[rows].sum() for rows in (self.is_labelled, ~self.is_labelled)
            )
            self.emphasis[self.is_labelled] *= (
                others / own * _LABELLED_SHARE / (1 - _LABELLED_SHARE)
            )

    def column(self, name: str) -> Array:
        return np.concatenate([table[name] for table in self._tables])

    def covered_points(self, faces: Array) -> Array:
        """(faces, 68): how far our own covers hide each point."""
        real, *others = self._tables
        return np.asarray(
            np.vstack([np.zeros((len(real), 68)), *(each["hidden"] for each in others)])[faces]
        )

    def pictures(self, faces: Array) -> Pixels:
        tables = np.searchsorted(self._firsts, faces, "right") - 1
        rows = zip(tables.tolist(), (faces - self._firsts[tables]).tolist(), strict=True)
        return np.array([self._tables[table]["pixels"][row] for table, row in rows])

"""Trying again where a fit is doubtful: from its own answer, and then from other starts."""

import math

import numpy as np

from facepin.engine.cascade import Cascade, Fit
from facepin.engine.kernels import ODDNESS, SCORE, SETTLED
from facepin.engine.transforms import XX, YX, X, Y, moved
from facepin.geometry import Array, Floats, Pixels
from facepin.model.arrays import NETWORK_CONFIDENCE, Retries

# How far an answer may lie from its box, beyond the starts, in box sides; and its sizes.
_FURTHEST, _SMALLEST, _LARGEST = 0.45, 0.55, 1.7
ALIKE = 0.05  # box sides
UNSURE, CLEAR_GAIN = 0.5, 0.1  # in the score


def answer_limits(retries: Retries) -> tuple[float, float, float]:
    """The furthest from its box that an answer may lie, and its least and greatest size."""
    sizes, shifts = np.hypot(retries.starts[:, 0::2], retries.starts[:, 1::2]).T.tolist()
    return _FURTHEST + max(shifts), _SMALLEST * min(sizes), _LARGEST * max(*sizes, 1)


class Retrier:
    def __init__(self, cascade: Cascade, retries: Retries) -> None:
        self._cascade, self._retries = cascade, retries
        self._has_large = cascade.model.large_network is not None
        self._is_mirrored = bool(cascade.model.network and cascade.model.card.mirror_pairs)
        self._starts = np.array(retries.starts, order="C")
        self._furthest, *self._sizes = answer_limits(retries)

    def doubtful(self, fit: Fit, best: bool) -> list[int]:
        """The faces to try again: with `best`, all of them."""
        sure, odd, reports = self._retries.sure, self._retries.odd, fit.reports
        return [
            face
            for face in range(len(reports))
            if best or reports.item(face, SCORE) < sure or reports.item(face, ODDNESS) > odd
        ]

    def improve(self, image: Pixels, fit: Fit, faces: list[int], best: bool) -> None:
        """Replaces those rows of `fit`. With `best`, the networks also see the mirror image."""
        for face in faces:
            better = self._retry(image, fit.rows(slice(face, face + 1)), best)
            for part, row in zip(fit, better, strict=True):
                if len(part) == len(fit.reports):
                    part[face] = row[0]

    def search(self, image: Pixels, origin: Floats, best: bool = False) -> Fit:
        """The best fit from all the model's starts around the transform `origin`."""
        cascade, keep = self._cascade, self._retries.keep
        starts = moved(origin, self._starts, cascade.model.reach)
        guesses = cascade.guess(image, starts)
        if len(guesses) > 1:  # A network's own confidence spares most starts the trees.
            likely = guesses[:, -NETWORK_CONFIDENCE].argsort()[-keep:]
            fit = cascade.run(image, starts[likely], guesses[likely])
        else:
            fit = cascade.run(image, starts, guesses)
            fit = fit.rows(fit.scores.argsort()[-keep:])
        for _ in range(self._retries.refits):
            fit = cascade.fit(image, fit.settled)
        merits = [self._merit(report, origin) for report in fit.reports]
        chosen = merits.index(max(merits))
        found = self._refit(image, fit.rows(slice(chosen, chosen + 1)), best)
        if self._retries.roams:  # The fits that found the same object differ by the trees' noise.
            alike = _are_alike(fit, found)
            found.landmarks[0] = np.median([*found.landmarks, *fit.landmarks[alike]], axis=0)
        return found

    def _retry(self, image: Pixels, first: Fit, best: bool) -> Fit:
        origin, retries = first.transforms[0], self._retries

        def merit(fit: Fit) -> float:
            return self._merit(fit.reports[0], origin)

        fit = self._refit(image, first, best)
        if retries.roams:  # Its search is over a box, and this fit began from earlier points.
            return max(fit, first, key=lambda each: each.scores.item())
        if merit(fit) < retries.plausible:
            fit = max(fit, self.search(image, origin, best), key=merit)
        elif fit.reports.item(0, ODDNESS) > retries.odd / 4:  # It is still on the move.
            fit = max(self._refit(image, fit, best), fit, key=merit)
        if best and first.scores.item() >= retries.sure and _are_alike(first, fit).item():
            fit.landmarks[:] = (fit.landmarks + first.landmarks) / 2  # Their errors differ.
        if merit(fit) >= min(first.scores.item() + CLEAR_GAIN, UNSURE):
            return fit
        # No try did clearly better. The first answer keeps closest to the box, but is not sure.
        first.reports[0, SCORE] = max(merit(fit), 0)
        return first

    def _refit(self, image: Pixels, fit: Fit, best: bool) -> Fit:
        cascade, large, transforms = self._cascade, self._has_large, fit.settled
        guess = cascade.guess_both_ways if best and self._is_mirrored else cascade.guess
        return cascade.run(image, transforms, guess(image, transforms, large), large=large)

    def _merit(self, report: Floats, origin: Floats) -> float:
        """The score, or -1 for an answer that cannot be what the box was drawn around."""
        values, box = report.tolist(), origin.tolist()
        found, side = values[SETTLED:], math.hypot(box[XX], box[YX])
        is_near = math.hypot(found[X] - box[X], found[Y] - box[Y]) <= self._furthest * side
        size = math.hypot(found[XX], found[YX]) / side
        return float(values[SCORE]) if is_near and self._sizes[0] <= size <= self._sizes[1] else -1


def _are_alike(fits: Fit, one: Fit) -> Array:
    """Whether each of `fits` found the same object as `one`."""
    gaps = abs(fits.landmarks - one.landmarks).mean(axis=(1, 2))
    return np.asarray(gaps < ALIKE * math.hypot(one.transforms[0, XX], one.transforms[0, YX]))

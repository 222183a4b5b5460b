"""`facepin.engine.retries` as branches and loops, which a face that needs none never enters."""

from collections.abc import Callable

import numpy as np

from facepin.engine.retries import ACCEPTED_SCORE, CLEAR_GAIN, SAME_OBJECT, answer_limits
from facepin.model.arrays import Retries
from facepin_trainer.export.cascade import Cascade, Fit, Place
from facepin_trainer.export.graph import FLOAT, INT64, Tensor
from facepin_trainer.export.transforms import as_transforms, moved, squared_side


class Retrier:
    def __init__(self, cascade: Cascade, retries: Retries, best: bool) -> None:
        self._cascade, self._graph = cascade, cascade.graph
        self._retries, self._best = retries, best

    def fit(self, place: Place) -> Fit:
        retries = self._retries
        if retries.searches_box:
            return self._search(place.transform)
        first = self._cascade.fit(place)
        if self._best:
            return self._retry(first)
        is_doubtful = (first.score < retries.min_score) | (
            first.box_mismatch > retries.max_box_mismatch
        )
        return self._either(is_doubtful, lambda: self._retry(first), lambda: first)

    def _retry(self, first: Fit) -> Fit:
        graph, retries, origin = self._graph, self._retries, first.transform
        second = self._refit(first.refit_transform)

        def better(fit: Fit, other: Fit) -> Fit:
            return self._where(
                self._gated_score(other, origin) > self._gated_score(fit, origin), other, fit
            )

        fit = self._either(
            self._gated_score(second, origin) < retries.search_below,
            lambda: better(second, self._search(origin)),
            lambda: self._either(
                second.box_mismatch > retries.max_box_mismatch / 4,
                lambda: better(self._refit(second.refit_transform), second),
                lambda: second,
            ),
        )
        if self._best:
            is_alike = self._are_alike(graph.Unsqueeze(first.landmarks, [0]), fit)
            is_good = (first.score >= retries.min_score) & is_alike.reshape(1)
            mean = (fit.landmarks + first.landmarks) * 0.5
            fit = fit._replace(landmarks=graph.Where(is_good, mean, fit.landmarks))
        gated_score = self._gated_score(fit, origin)
        distrusted = first._replace(score=graph.Relu(gated_score))
        return self._where(
            gated_score >= graph.Min(first.score + CLEAR_GAIN, ACCEPTED_SCORE), fit, distrusted
        )

    def _search(self, origin: Tensor) -> Fit:
        graph, cascade, retries = self._graph, self._cascade, self._retries
        starts = moved(origin, as_transforms(retries.starts))
        if cascade.model.network:
            (predictions,) = graph.map(
                lambda start: [cascade.predict(cascade.place(start))], starts
            )
            likely = self._likeliest(cascade.output(predictions, "is_good"))
            fits = self._each(
                lambda start, prediction: cascade.run(cascade.place(start), prediction),
                starts[likely],
                predictions[likely],
            )
        else:
            fits = self._each(lambda start: cascade.fit(cascade.place(start)), starts)
            likely = self._likeliest(fits.score)
            fits = Fit(*(part[likely] for part in fits))
        for _ in range(retries.refits):
            fits = self._each(lambda start: cascade.fit(cascade.place(start)), fits.refit_transform)
        (gated_scores,) = graph.map(lambda *fit: [self._gated_score(Fit(*fit), origin)], *fits)
        found = self._refit(fits.refit_transform[graph.ArgMax(gated_scores, keepdims=0)])
        return (
            found._replace(landmarks=self._consensus(found, fits))
            if retries.searches_box
            else found
        )

    def _likeliest(self, scores: Tensor) -> Tensor:
        """The indices of the highest scores, as many as the search keeps, with the best last."""
        keep = self._retries.keep
        _, order = self._graph.node("TopK", scores.reshape(-1), [keep], outputs=2)
        return order[np.arange(keep)[::-1]]

    def _consensus(self, found: Fit, fits: Fit) -> Tensor:
        """The median of `found` and of the fits that found the same object."""
        graph = self._graph
        shapes = graph.Concat(graph.Unsqueeze(found.landmarks, [0]), fits.landmarks, axis=0)
        is_alike = self._are_alike(shapes, found)
        others_last = graph.Where(is_alike, shapes, np.inf)
        ranked = graph.TopK(others_last, [self._retries.keep + 1], axis=0, largest=0, outputs=2)
        count = graph.ReduceSum(is_alike.to(FLOAT), keepdims=0).to(INT64)
        return graph.ReduceMean(ranked[(count - [1, 0]) / 2], axes=[0], keepdims=0)

    def _are_alike(self, shapes: Tensor, one: Fit) -> Tensor:
        """Whether each of `shapes` is the same object as `one`, as booleans (shapes, 1, 1)."""
        gaps = self._graph.ReduceMean(self._graph.Abs(shapes - one.landmarks), axes=[1, 2])
        return gaps < self._graph.Sqrt(squared_side(one.transform)) * SAME_OBJECT

    def _refit(self, refit_transform: Tensor) -> Fit:
        cascade, model = self._cascade, self._cascade.model
        both_ways = self._best and bool(model.network and model.card.mirror_pairs)
        return cascade.fit(
            cascade.place(refit_transform), model.large_network is not None, both_ways
        )

    def _gated_score(self, fit: Fit, origin: Tensor) -> Tensor:
        """The score, or -1 for a fit too far from the box, in place or size, to be its object."""
        graph, area = self._graph, squared_side(origin)
        furthest, smallest, largest = answer_limits(self._retries)
        distance = (
            graph.ReduceSumSquare((fit.refit_transform - origin).columns(2, 3), keepdims=0) / area
        )
        size = squared_side(fit.refit_transform) / area
        is_possible = (distance <= furthest**2) & (size >= smallest**2) & (size <= largest**2)
        return graph.Where(is_possible, fit.score, -1.0)

    def _each(self, body: Callable[..., Fit], *stacks: Tensor) -> Fit:
        return Fit(*self._graph.map(body, *stacks))

    def _either(
        self, condition: Tensor, then: Callable[[], Fit], otherwise: Callable[[], Fit]
    ) -> Fit:
        return Fit(*self._graph.branch(condition, then, otherwise))

    def _where(self, condition: Tensor, fit: Fit, other: Fit) -> Fit:
        pairs = zip(fit, other, strict=True)
        return Fit(*(self._graph.Where(condition, *pair) for pair in pairs))

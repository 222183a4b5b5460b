"""Running models on labelled data, and measuring their errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facepin.aligner import Aligner, whole_image_box
from facepin.batch.runner import map_images
from facepin.errors import FacepinError, OptionError
from facepin.geometry import Array, as_complex, similarity
from facepin.pipeline.options import AlignOptions
from facepin.pipeline.pipeline import Pipeline
from facepin_trainer.datasets import Box, Dataset, DatasetError, Sample
from facepin_trainer.datasets.dataset import first_few, group_by
from facepin_trainer.datasets.images import fingerprints
from facepin_trainer.datasets.points import are_numbers, choose_points, match_names
from facepin_trainer.evaluation import metrics
from facepin_trainer.shapes import mean_of_present


@dataclass(frozen=True, eq=False)
class ModelErrors:
    """One model's errors. Those not in pixels or units are fractions of the first normaliser."""

    model: str
    boxes: str
    """Where the boxes came from, in words for the report."""
    training_samples: int
    """How many of the samples are in images that the model is known to have been trained on."""
    predicted: Array
    """(N, P, 2), with NaN for the data's points that were not scored."""
    sample_errors: Array
    point_errors: dict[str, float]
    mean_pixels: float
    point_pixels: dict[str, float]
    mean_units: float | None
    """The mean error in real units, over the samples that have a scale. None if none has one."""
    point_units: dict[str, float] | None
    summaries: dict[str, metrics.Summary]

    def worst(self, count: int) -> list[int]:
        """The indices of the `count` measured samples with the largest errors."""
        ranked = np.argsort(-self.sample_errors, kind="stable")
        return [index for index in ranked[:count].tolist() if self.sample_errors[index] >= 0]


@dataclass(frozen=True, eq=False)
class Evaluation:
    dataset: Dataset
    normalisers: list[str]
    threshold: float
    results: list[ModelErrors]
    lengths: Array
    """Each sample's length by the first normaliser, in pixels."""


def evaluate(
    aligners: Sequence[Aligner],
    dataset: Dataset,
    *,
    normaliser: str | None = None,
    threshold: float = metrics.FAILURE_THRESHOLD,
    whole_image: bool = False,
    options: AlignOptions | None = None,
) -> Evaluation:
    """Scores the selected points that every model has.

    Args:
        aligners: The models to measure.
        dataset: The labels. The normaliser is measured on all points, selected or not.
        normaliser: The length that errors are divided by: a name, or two points such as "0,5".
        threshold: The error, as a fraction, above which a sample has failed.
        whole_image: Give each whole image as the box, for a model that was trained that way.
        options: The pipeline's options. Its boxes are replaced with those of the data.
    """
    whole = dataset.all_points or dataset
    truth = whole.shapes()
    lengths = _normaliser_lengths(whole, normaliser)
    places = [_model_indices(aligner, whole) for aligner in aligners]
    scored = [
        point
        for point, name in enumerate(whole.point_names)
        if name in dataset.point_names and all(point in each for each in places)
        if not np.isnan(truth[:, point]).all()
    ]
    if not scored:
        raise OptionError("no selected point is both labelled and found by every model")
    scales = np.array([sample.scale for sample in whole.samples], float)
    has_scale = not np.isnan(scales).all()

    def by_point(errors: Array) -> dict[str, float]:
        means = mean_of_present(errors, axis=0)
        return {whole.point_names[at]: float(means[at]) for at in scored}

    is_any_recorded = any(len(aligner.model.training_images) for aligner in aligners)
    images = fingerprints(whole.samples if is_any_recorded else [])
    results = []
    for aligner, place in zip(aligners, places, strict=True):
        landmarks = _fit(aligner, whole.samples, place, whole_image, options or AlignOptions())
        predicted = np.full_like(truth, np.nan)
        predicted[:, scored] = landmarks[:, [place[point] for point in scored]]
        pixels = metrics.distances(predicted, truth)
        errors = {name: mean_of_present(pixels) / length for name, length in lengths.items()}
        first = next(iter(lengths))
        units = pixels * scales[:, None]
        results.append(
            ModelErrors(
                model=aligner.name,
                boxes=_box_source(aligner, whole, whole_image),
                training_samples=int(np.isin(images, aligner.model.training_images).sum()),
                predicted=predicted,
                sample_errors=errors[first],
                point_errors=by_point(pixels / lengths[first][:, None]),
                mean_pixels=float(mean_of_present(mean_of_present(pixels))),
                point_pixels=by_point(pixels),
                mean_units=float(mean_of_present(mean_of_present(units))) if has_scale else None,
                point_units=by_point(units) if has_scale else None,
                summaries={name: metrics.summarise(errors[name], threshold) for name in errors},
            )
        )
    return Evaluation(whole, list(lengths), threshold, results, next(iter(lengths.values())))


def _normaliser_lengths(dataset: Dataset, normaliser: str | None) -> dict[str, Array]:
    """Maps the name of each normaliser to report to its (N,) lengths. The chosen one is first."""
    truth = dataset.shapes()
    if len(dataset.point_names) == 1 and not normaliser:
        boxes = [each.box or whole_image_box(*each.size or (1, 1)) for each in dataset.samples]
        corners = np.reshape(boxes, (-1, 2, 2))
        return {metrics.BOX_DIAGONAL: metrics.lengths(corners, metrics.DIAGONAL)}
    usual = [metrics.INTER_OCULAR, metrics.INTER_PUPIL] if dataset.is_ibug68 else [metrics.DIAGONAL]
    lengths = {}
    for name in dict.fromkeys([normaliser or usual[0], *usual]):
        if name in (*usual, metrics.DIAGONAL):
            lengths[name] = metrics.lengths(truth, name)
        elif "," in name and len(ends := choose_points(name, dataset.point_names)) == 2:
            # The diagonal of two points' bounds is the distance between them.
            label = " to ".join(dataset.point_names[end] for end in ends)
            lengths[f"point {label}"] = metrics.lengths(truth[:, ends], metrics.DIAGONAL)
        else:
            known = ", ".join(dict.fromkeys([*usual, metrics.DIAGONAL]))
            raise OptionError(
                f"--normaliser {name}: for this data use {known}, or two points such as 0,1"
            )
    return lengths


def _model_indices(aligner: Aligner, dataset: Dataset) -> dict[int, int]:
    """Maps the index of each of the data's points that the model has to its index in the model."""
    of_model, of_data = aligner.card.point_names, dataset.point_names
    if aligner.scheme and aligner.scheme == dataset.scheme:
        return {point: point for point in range(len(of_data))}
    if in_data := match_names(of_model, of_data):
        return {point: index for index, point in enumerate(in_data)}
    if not are_numbers(of_data) and (in_model := match_names(of_data, of_model)):
        return dict(enumerate(in_model))
    raise DatasetError(
        f"the model {aligner.name} has {len(of_model)} points ({first_few(of_model)}), "
        f"but the data has {len(of_data)} ({first_few(of_data)})"
    )


def _box_source(aligner: Aligner, dataset: Dataset, whole_image: bool) -> str:
    if whole_image or aligner.card.whole_image:
        return "the whole image"
    given = sum(sample.box is not None for sample in dataset.samples)
    if given == 0:
        return "from the points"
    return "given" if given == len(dataset.samples) else "given, or else from the points"


def _box(aligner: Aligner, sample: Sample, place: dict[int, int]) -> Box:
    """The sample's box, or else one from its points. `place` gives their indices in the model."""
    model, points = aligner.model, as_complex(sample.points)
    known = [point for point in place if not np.isnan(points[point])]
    if sample.box or len(model.output_mean) == len(model.mean_shape) or len(known) < 2:
        return sample.box_or_bounds()
    # A model that was fine-tuned to other points, such as one eye's, still takes its parent's box.
    mean = as_complex(model.output_mean)[[place[point] for point in known]]
    side, centre = similarity(mean, points[known])
    low, high = (complex(centre + sign * abs(side) * (0.5 + 0.5j)) for sign in (-1, 1))
    return low.real, low.imag, high.real, high.imag


def _fit(
    aligner: Aligner,
    samples: list[Sample],
    place: dict[int, int],
    whole_image: bool,
    options: AlignOptions,
) -> Array:
    """Runs the serving pipeline on every sample. Returns (N, the model's points, 2) in pixels."""
    pipeline = Pipeline([aligner])
    in_image = group_by(range(len(samples)), lambda index: samples[index].image)
    landmarks = np.empty((len(samples), len(aligner.card.point_names), 2))

    def fit_image(image: Path) -> None:
        here = [samples[index] for index in in_image[image]]
        boxed = options.with_boxes(
            whole_image_box(*each.known_size) if whole_image else _box(aligner, each, place)
            for each in here
        )
        try:
            job = pipeline.prepare(
                image.read_bytes(), options if aligner.card.whole_image else boxed
            )
            landmarks[in_image[image]] = pipeline.locate(job).fits.landmarks
        except FacepinError as error:
            raise DatasetError(f"{here[0].source} ({image}): {error}") from None

    list(map_images(fit_image, in_image))
    return landmarks

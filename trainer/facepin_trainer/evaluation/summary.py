"""Formatting an evaluation as JSON and as text. Errors are in percent, as papers give them."""

import math
from typing import Any

from facepin_trainer.evaluation.evaluate import Evaluation, ModelErrors

_WORST = 5


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "samples": len(evaluation.dataset.samples),
        "points": len(evaluation.results[0].point_errors),
        "normaliser": evaluation.normalisers[0],
        "failure_threshold_percent": _percent(evaluation.threshold),
        "models": [_model(evaluation, result) for result in evaluation.results],
    }


def table(evaluation: Evaluation) -> list[list[str]]:
    """The main table as rows of text: a header, then a row for each model and normaliser."""
    header = ["model", "normaliser", "boxes", "samples", "mean %", "median %", "AUC", "failures %"]
    return [header] + [
        [
            result.model,
            normaliser,
            result.boxes,
            f"{summary.count:,}",
            f"{summary.mean * 100:.2f}",
            f"{summary.median * 100:.2f}",
            f"{summary.auc:.3f}",
            f"{summary.failure_rate * 100:.2f}",
        ]
        for result in evaluation.results
        for normaliser, summary in result.summaries.items()
    ]


def legend(evaluation: Evaluation) -> str:
    scored, points = len(evaluation.results[0].point_errors), len(evaluation.dataset.point_names)
    return (
        f"Error is the mean distance over {scored} of {points} points, in % of the normaliser. "
        f"AUC and failures are at {evaluation.threshold * 100:g} %."
    )


def point_table(evaluation: Evaluation) -> list[list[str]]:
    """A header, then a row for each point with its mean error in %, in pixels and in real units."""
    columns = [["point", *evaluation.results[0].point_errors]]
    for result in evaluation.results:
        model = f"{result.model} " if len(evaluation.results) > 1 else ""
        percentages = (100 * error for error in result.point_errors.values())
        columns.append([f"{model}%", *map("{:.2f}".format, percentages)])
        columns.append([f"{model}px", *map("{:.2f}".format, result.point_pixels.values())])
        if result.point_units:
            columns.append([f"{model}units", *map("{:.3g}".format, result.point_units.values())])
    return [list(row) for row in zip(*columns, strict=True)]


def distance(result: ModelErrors) -> str:
    units = result.mean_units
    in_units = "" if units is None else f" ({units:.3g} in the data's own units)"
    return f"{result.model} is off by {result.mean_pixels:.2f} px on average{in_units}."


def warnings(evaluation: Evaluation) -> list[str]:
    """A sentence for each model that was measured on some of its own training images."""
    return [
        f"Warning: {result.training_samples:,} of the {len(evaluation.dataset.samples):,} samples "
        f"are in images that {result.model} was trained on, so it will do worse on new images."
        for result in evaluation.results
        if result.training_samples
    ]


def as_text(evaluation: Evaluation) -> str:
    lines = [*_aligned(table(evaluation), 3), "", legend(evaluation), *warnings(evaluation)]
    for result in evaluation.results:
        lines += ["", f"{distance(result)} Worst:"]
        lines += [
            f"  {result.sample_errors[at] * 100:6.2f} %  {evaluation.dataset.samples[at].image}"
            for at in result.worst(_WORST)
        ]
    lines += ["", "Mean error of each point:", *_aligned(point_table(evaluation), 1)]
    return "\n".join(lines)


def _aligned(rows: list[list[str]], text_columns: int) -> list[str]:
    """Pads cells into columns. The first `text_columns` are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def _model(evaluation: Evaluation, result: ModelErrors) -> dict[str, Any]:
    samples = evaluation.dataset.samples
    return {
        "model": result.model,
        "boxes": result.boxes,
        "training_samples": result.training_samples,
        "errors": {
            normaliser: {
                "samples": summary.count,
                "mean_percent": _percent(summary.mean),
                "median_percent": _percent(summary.median),
                "auc": round(summary.auc, 4),
                "failure_rate_percent": _percent(summary.failure_rate),
            }
            for normaliser, summary in result.summaries.items()
        },
        "mean_pixels": round(result.mean_pixels, 4),
        "point_errors_percent": {name: _percent(at) for name, at in result.point_errors.items()},
        "point_errors_pixels": {name: round(at, 4) for name, at in result.point_pixels.items()},
        "mean_units": _significant(result.mean_units),
        "point_errors_units": result.point_units
        and {name: _significant(at) for name, at in result.point_units.items()},
        "worst": [
            {
                "image": str(samples[at].image),
                "source": samples[at].source,
                "error_percent": _percent(result.sample_errors[at]),
            }
            for at in result.worst(_WORST)
        ],
    }


def _significant(length: float | None) -> float | None:
    """Rounds to five significant digits, since a length in metres can be very small."""
    return None if length is None or math.isnan(length) else float(f"{length:.5g}")


def _percent(fraction: float) -> float | None:
    return None if math.isnan(fraction) else round(float(fraction) * 100, 4)

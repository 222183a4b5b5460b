"""Writing an evaluation as one HTML file, with embedded charts and pictures and no scripts."""

import io
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facepin.imaging.encode import encode_image
from facepin_trainer.datasets import pictures
from facepin_trainer.evaluation import metrics, summary
from facepin_trainer.evaluation.evaluate import Evaluation, ModelErrors

_WORST = 12
_NORMALISERS = {
    metrics.INTER_OCULAR: "between the outer corners of the eyes",
    metrics.INTER_PUPIL: "between the centres of the eyes; it is shorter, so errors read higher",
    metrics.DIAGONAL: "across the tightest box around the labelled points, from corner to corner",
    metrics.BOX_DIAGONAL: "across the sample's box or image, from corner to corner",
}


def as_html(evaluation: Evaluation, data: Sequence[Path]) -> str:
    loader = PackageLoader("facepin_trainer.evaluation", "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    header, *rows = summary.table(evaluation)
    return environment.get_template("report.html").render(
        data=", ".join(map(str, data)),
        results=evaluation.results,
        normaliser=evaluation.normalisers[0],
        header=header,
        rows=rows,
        legend=summary.legend(evaluation),
        warnings=summary.warnings(evaluation),
        distances=[summary.distance(result) for result in evaluation.results],
        normalisers={
            name: _NORMALISERS.get(name, "between those two points")
            for name in evaluation.normalisers
        },
        threshold=f"{100 * evaluation.threshold:g}",
        point_table=summary.point_table(evaluation),
        curves=_data_url("image/svg+xml", _error_curves(evaluation)),
        point_errors=_data_url("image/svg+xml", _point_errors(evaluation)),
        worst=[
            [_case(evaluation, result, index) for index in result.worst(_WORST)]
            for result in evaluation.results
        ],
    )


def _case(evaluation: Evaluation, result: ModelErrors, index: int) -> dict[str, object]:
    sample = evaluation.dataset.samples[index]
    picture = pictures.comparison(sample, result.predicted[index])
    return {
        "sample": sample,
        "picture": _data_url("image/jpeg", encode_image(picture, "jpeg")),
        "errors": [(each.model, each.sample_errors[index]) for each in evaluation.results],
    }


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


# Turn off formula parsing, since names may contain $. A fixed salt makes the SVG reproducible.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "facepin",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_CURVE_STEPS = 400
_MAX_TICKS = 70


@rc_context(_STYLE)
def _error_curves(evaluation: Evaluation) -> bytes:
    """The cumulative error distribution: the share of samples within each error."""
    figure, axes = _figure(5.5, 3.6)
    known = [np.sort(each.sample_errors[each.sample_errors >= 0]) for each in evaluation.results]
    widest = max(1.25 * evaluation.threshold, *(np.median(errors) * 2 for errors in known))
    widest = min(widest, 1.25 * max(errors[-1] for errors in known)) or widest
    limits = np.linspace(0, widest, _CURVE_STEPS)
    for errors in known:
        axes.plot(100 * limits, 100 * np.searchsorted(errors, limits, side="right") / len(errors))
    _legend(axes, evaluation)
    axes.axvline(100 * evaluation.threshold, color="grey", linestyle=":")
    axes.set(xlim=(0, 100 * widest), ylim=(0, 101), ylabel="samples within that error, %")
    axes.set_xlabel(f"error, % of {evaluation.normalisers[0]}")
    return _svg(figure)


@rc_context(_STYLE)
def _point_errors(evaluation: Evaluation) -> bytes:
    figure, axes = _figure(11, 4)
    names = list(evaluation.results[0].point_errors)
    for result in evaluation.results:
        axes.plot([100 * error for error in result.point_errors.values()], "o", markersize=4)
    _legend(axes, evaluation)
    ticks = range(0, len(names), 1 + len(names) // _MAX_TICKS)
    axes.set_xticks(ticks, [names[tick][:24] for tick in ticks], rotation=90, fontsize=8)
    axes.set(ylim=(0, None), ylabel=f"mean error, % of {evaluation.normalisers[0]}")
    return _svg(figure)


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.grid(alpha=0.25)
    return figure, axes


def _legend(axes: Axes, evaluation: Evaluation) -> None:
    names = [result.model for result in evaluation.results]
    axes.legend(axes.get_lines(), names, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


def _svg(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return stream.getvalue()

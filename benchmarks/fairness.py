"""Differences between FairFace's demographic groups, measured against model-made labels."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import contenders
from context import RunOptions
from facepin.geometry import Array
from facepin_trainer.evaluation import metrics
from facepin_trainer.settings import Settings
from faces import NETWORK_MODELS
from inputs import read_csv, starts
from peers.faces import read_faces
from race import RaceEntry, race
from report import Row, mean, paragraph, percent, table

GOOD_ERROR = Settings.model_fields["good_error"].default


def by_group(run: RunOptions) -> Iterator[str]:
    if not run.labels:
        yield paragraph("Fairness was not measured: it needs --labels.")
        return
    people = {Path(row["file"]).name: row for row in read_csv(run.fairface)}
    faces = read_faces([run.labels], choose=run.some)
    labelled = [people[path.name] for path in faces.paths]
    groups = {("All", "All"): np.ones(len(labelled), bool)}
    for attribute in ("race", "age", "gender"):
        values = np.array([person[attribute] for person in labelled])
        for name in sorted(set(values.tolist()), key=_youngest_first):
            groups[attribute.capitalize(), name] = values == name

    inputs = starts(faces.images, boxes=faces.boxes)
    entrants = {
        name: RaceEntry(partial(contenders.aligner, name), inputs) for name in NETWORK_MODELS
    }
    outcomes = race(entrants)
    errors = {
        name: 100 * metrics.errors(outcome.landmarks, faces.shapes, metrics.INTER_OCULAR)
        for name, outcome in outcomes.items()
    }

    rows = []
    for (attribute, group), members in groups.items():
        photos = sum(row.get(attribute.lower(), "All") == group for row in people.values())
        row = {"By": attribute, "Group": group, "Faces": f"{members.sum():,}"}
        row["Photos labelled, %"] = f"{100 * members.sum() / photos:.0f}"
        rows.append(row | {name: mean(error[members]) for name, error in errors.items()})
    method = """
        The mean distance from model-made labels on FairFace, in % of the distance between
        the outer eye corners, from the box around the labels. The labels come from MediaPipe's
        mesh, so this is disagreement with it and not error. The photos that it could not label,
        which are the harder ones, are left out."""
    yield table("Disagreement by group", rows, method)

    races = {group: members for (by, group), members in groups.items() if by == "Race"}
    rows = [{"Model": name} | _gap(error, races) for name, error in errors.items()]
    method = "The margin is that of a 95 % interval for the difference between these two groups."
    yield table("The gap between race groups", rows, method)

    rows = [{"By": attribute, "Group": group} for attribute, group in groups]
    for name in NETWORK_MODELS:
        outcome = outcomes[name]
        is_good = metrics.errors(outcome.landmarks, faces.shapes, metrics.DIAGONAL) < GOOD_ERROR
        is_good |= errors[name] < 100 * metrics.FAILURE_THRESHOLD
        for row, members in zip(rows, groups.values(), strict=True):
            row[f"{name}: mean score, %"] = percent(outcome.scores[members])
            row[f"{name}: good fits, %"] = percent(is_good[members])
    method = f"""
        A calibrated score has the same mean as the share of good fits. As in training, a fit is
        good if it is within {100 * metrics.FAILURE_THRESHOLD:g} % of the distance between the outer
        eye corners, or within {100 * GOOD_ERROR:g} % of the shape's diagonal."""
    yield table("Calibration by group", rows, method)


def _gap(errors: Array, groups: dict[str, Array]) -> Row:
    known = {name: errors[members & ~np.isnan(errors)] for name, members in groups.items()}
    best, *_, worst = sorted(known, key=lambda name: known[name].mean())
    variance = sum(known[name].var() / len(known[name]) for name in (best, worst))
    return {
        "Least disagreement": best,
        "Most disagreement": worst,
        "Gap": f"{known[worst].mean() - known[best].mean():.2f}",
        "Margin": f"{1.96 * np.sqrt(variance):.2f}",
    }


def _youngest_first(name: str) -> tuple[float, str]:
    lowest = name.partition("-")[0]
    return float(lowest) if lowest.isdigit() else np.inf, name

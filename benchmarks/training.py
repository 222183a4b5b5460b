"""The error and time of training on small data sets with the default settings."""

import resource
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import contenders
from context import MAIN_PYTHON, RunOptions
from facepin.geometry import Array
from facepin.io.pts import format_pts
from facepin_trainer.evaluation import metrics
from inputs import starts
from peers.faces import Faces, read_faces
from race import RaceEntry, race
from report import Row, mean, significant, table

FOLDS = 3
# The data sets that have no test split: their labels' path, and how many folds to evaluate.
CROSS_VALIDATED = {"fly wings": ("wings/tps-example.tps", FOLDS), "studio faces": ("london", 1)}

# The held-out samples' errors, the CPU seconds of training, and the CPU seconds of one fit.
Trial = tuple[Array, float, float]


def own_data(run: RunOptions) -> Iterator[str]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, folds) in CROSS_VALIDATED.items():
            samples = read_faces([run.data / source], choose=run.some)
            fold_of = np.random.default_rng(0).permutation(len(samples.paths)) % FOLDS
            trials = []
            for fold in range(1 if run.most else folds):
                seen, unseen = (
                    np.flatnonzero(is_in) for is_in in (fold_of != fold, fold_of == fold)
                )
                data = _write(samples.select(seen), Path(folder, f"{name} {fold}"))
                if not fold:  # A short first run compiles the kernels, which must not be timed.
                    _train_and_test([*data, "--stages", "1"], samples.select(unseen))
                trials.append(_train_and_test(data, samples.select(unseen)))
            rows.append(_row(name, trials))
    for given in run.own:
        (train,), (test,) = given.glob("train*"), given.glob("test*")
        unseen = read_faces([train if run.validation else test], choose=run.some)
        rows.append(_row(given.name, [_train_and_test([train], unseen)]))
    method = f"""
        `facepin-trainer train` with no settings. The error is a held-out sample's mean point
        distance in % of the diagonal of its points' bounds. The wings, which have no boxes, are
        cross-validated in {FOLDS} folds. Of the studio faces, which start from the box around their
        points, one such fold is held out. The other sets bring their own split. Times are CPU time,
        on all cores together."""
    yield table("Training on your own data", rows, method)


def _write(samples: Faces, folder: Path) -> list[Path | str]:
    """Writes the samples to a folder, and returns the trainer's arguments that read it."""
    folder.mkdir()
    for path, shape in zip(samples.paths, samples.shapes, strict=True):
        (folder / path.name).symlink_to(path.resolve())
        (folder / path.name).with_suffix(".pts").write_text(format_pts(shape))
    return [folder, "--boxes", "whole-image" if samples.whole_image else "points"]


def _train_and_test(data: list[Path | str], unseen: Faces) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        model, before = Path(folder, "model.facepin"), _childrens_seconds()
        command = [MAIN_PYTHON.python, "-m", "facepin_trainer", "train", *data, "--out", model]
        done = subprocess.run(
            command, env=MAIN_PYTHON.environment(), capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"training on {data[0]} failed: {done.stderr[-1000:]}")
        seconds = _childrens_seconds() - before
        inputs = starts(unseen.images, boxes=unseen.boxes)
        if unseen.whole_image:
            inputs = [(image, {}) for image in unseen.images]
        (outcome,) = race({0: RaceEntry(partial(contenders.aligner, model), inputs)}).values()
    errors = 100 * metrics.errors(outcome.landmarks, unseen.shapes, metrics.DIAGONAL)
    return errors, seconds, outcome.seconds


def _childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _row(name: str, trials: list[Trial]) -> Row:
    by_fold, training, fitting = zip(*trials, strict=True)
    errors = np.concatenate(by_fold)
    return {
        "Data": name.capitalize(),
        "Held out": str(len(errors)),
        "Mean error, %": mean(errors),
        "Median error, %": f"{np.nanmedian(errors):.2f}",
        "Training, s": f"{np.mean(training):.1f}",
        "A fit, ms": significant(1e3 * np.mean(fitting)),
    }

"""Saving a data set in the format that the output's suffix selects."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from facepin.errors import OptionError
from facepin.io.atomic import write_atomically
from facepin.io.guard import Guard
from facepin_trainer.datasets.dataset import Dataset, Finding, ReadOptions
from facepin_trainer.datasets.formats import coco, dlib_xml, pts, table, tps
from facepin_trainer.datasets.points import are_numbers

_WRITERS = {".tps": tps.write, ".csv": table.write, ".json": coco.write, ".xml": dlib_xml.write}


def claim_output(out: Path, guard: Guard) -> None:
    """Checks that `out` can and may be written, so that a command fails before it does any work."""
    suffix = out.suffix.lower()
    if suffix not in (*_WRITERS, ".pts", ""):
        raise OptionError(f"--out {out}: the name must end in {', '.join(_WRITERS)} or .pts")
    # Labels may have taken weeks of work, and predictions may have been corrected, so no existing
    # file counts as this command's own. In a folder, `save` checks each file.
    is_folder = suffix not in _WRITERS and (out.is_dir() or not suffix)
    guard.claim(out, Path.is_dir, folder=is_folder)


def _not_kept(dataset: Dataset, out: Path) -> list[Finding]:
    """Notes on the information in the data that the format of `out` cannot store."""
    samples = dataset.samples
    names = dataset.point_names
    has_and_kept_by = {
        "point names": (not (are_numbers(names) or dataset.is_ibug68), ".csv .json .xml"),
        "boxes": (any(each.box for each in samples), ".csv .json .xml"),
        "marks for hidden points": (any(np.any(each.hidden) for each in samples), ".csv .json"),
        "scales": (any(each.scale for each in samples), ".csv .tps"),
        "TPS curves, IDs and comments": (any(each.tps for each in samples), ".tps"),
        "fractions of a pixel": ((dataset.shapes() % 1 > 0).any(), ".csv .json .tps .pts"),
    }
    return [
        Finding("note", f"{out.name} has no place for these", what)
        for what, (has, formats) in has_and_kept_by.items()
        if has and (out.suffix.lower() or ".pts") not in formats
    ]


def save(dataset: Dataset, out: Path, guard: Guard) -> None:
    """Writes the file `out`, or several .pts files in a folder of that name."""
    if write := _WRITERS.get(out.suffix.lower()):
        files = {out: write(dataset, out)}
    else:
        texts = pts.write(dataset)
        is_one_file = len(texts) == 1 and out.suffix and not out.is_dir()
        files = {out if is_one_file else out / name: text for name, text in texts.items()}
    for path in files:
        guard.check(path)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode(errors="surrogateescape"))


def convert(dataset: Dataset, options: ReadOptions, out: Path, guard: Guard) -> list[Finding]:
    """Saves data that was read with `options`, and returns notes on what could not be kept."""
    notes = _not_kept(dataset, out)
    samples = dataset.samples
    if not dataset.whole_image:
        samples = [replace(each, box=each.box_or_bounds()) for each in samples]
    has_other_units = options.units not in (None, "pixels")
    is_moved = has_other_units or options.y_axis == "down" or options.exif == "ignored"
    if options.tps_curves or is_moved:
        # TPS curves are copied as text. Drop them if they became landmarks, or if the landmarks are
        # written in other coordinates than the curves have.
        plain = [replace(each, tps=each.tps and tps.without_curves(each.tps)) for each in samples]
        had_curves = any(a.tps != b.tps for a, b in zip(samples, plain, strict=True))
        if had_curves and not options.tps_curves:
            topic = "curves were left out (--tps-curves converts them)"
            notes.append(Finding("warning", topic, str(out)))
        samples = plain
    save(replace(dataset, samples=samples), out, guard)
    return notes

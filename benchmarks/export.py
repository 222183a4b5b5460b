"""The accuracy and speed of exported ONNX models, in onnxruntime and in a browser."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import contenders
from browsers import answers, chromium, served_example
from context import RunOptions
from facepin import Aligner, Detector
from facepin.model.bundled import bundled_names
from facepin_trainer.evaluation import metrics
from facepin_trainer.export import export
from inputs import starts
from peers.dlib_peer import PUBLISHED
from peers.faces import read_faces
from race import RaceEntry, race
from report import mean, percent, significant, table, times

FRAMES = 100  # The browser optimises its code during the first few dozen.


def in_onnxruntime(run: RunOptions) -> Iterator[str]:
    faces = read_faces(run.ibug, choose=run.some)
    inputs, names, export_seconds = starts(faces.images, boxes=faces.boxes), bundled_names(), {}
    own = race({name: RaceEntry(partial(contenders.aligner, name), inputs) for name in names})
    entrants = {"dlib": RaceEntry(partial(contenders.dlib_predictor, PUBLISHED), inputs)}
    for name in names:
        start = time.process_time()
        graph = export(Aligner(name)).SerializeToString()
        export_seconds[name] = time.process_time() - start
        entrants[name] = RaceEntry(partial(contenders.onnx_graph, graph), inputs)
    outcomes, rows = race(entrants, run.rounds), []
    for name in names:
        exported, row = outcomes[name], {"Model": name}
        for title, outcome in (("facepin's error", own[name]), ("The export's error", exported)):
            errors = metrics.errors(outcome.landmarks, faces.shapes, metrics.INTER_PUPIL)
            row[title] = mean(100 * errors)
        gaps = metrics.distances(exported.landmarks, own[name].landmarks).max(axis=1)
        row["Faces within 0.01 px, %"] = percent(gaps < 0.01)
        row["Mean, µs"] = f"{exported.seconds * 1e6:,.0f}"
        row["Speed against dlib's model"] = times(outcomes["dlib"].seconds / exported.seconds)
        row["Size, MB"] = f"{exported.size_bytes / 1e6:.1f}"
        rows.append(row | {"Exporting, s": significant(export_seconds[name])})
    method = f"""
        On {len(inputs)} faces of 300-W, in onnxruntime on one core, one face to a call. The error
        is in % of the distance between the pupils. The time is that of the median of {run.rounds}
        rounds that alternate with dlib's published model."""
    yield table("Exported models", rows, method)


def in_browser(run: RunOptions) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, aligner = Path(temporary), Aligner()
        with served_example(folder, Detector(), aligner) as url, chromium(folder) as browser:
            page = browser.new_page(permissions=["camera"])
            page.goto(url)
            frames = answers(page, lambda: page.click("#webcam"), min(FRAMES, run.most or FRAMES))
            row = {"Browser": f"Chromium {browser.version}", "Model": aligner.name}
    milliseconds = [frame["milliseconds"] for frame in frames]
    row["First frame, ms"] = f"{milliseconds[0]:.0f}"
    row["A later frame, ms"] = f"{statistics.median(milliseconds[len(frames) // 2 :]):.1f}"
    row["Face found, %"] = percent([bool(frame["faces"]) for frame in frames])
    method = f"""
        examples/browser in WebAssembly on one thread, from a 640 x 480 webcam frame's pixels to
        its face's landmarks, with a search at half size. The later frame is the median over the
        second half of {len(frames)}."""
    yield table("In the browser", [row], method)

"""End-to-end tasks in Python, each timed against another library that does the same task."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import contenders
from context import MAIN_PYTHON, Interpreter, RunOptions
from facepin import Aligner
from facepin.model.bundled import DEFAULT_MODEL
from inputs import SMALL, first_frames, single_faces
from peers.dlib_peer import PUBLISHED
from race import RaceEntry, race
from report import percent, significant, table, times

# The clip with a hand over the mouth is left out, because MediaPipe often loses the face in it.
CLIPS = ("blinking.mp4", "turning.mp4")
FRAMES = 120


class Comparison(NamedTuple):
    work: str
    inputs: Sequence[tuple]
    ours: Callable
    peer_name: str
    peer: Callable
    peer_interpreter: Interpreter = MAIN_PYTHON


def in_python(run: RunOptions) -> Iterator[str]:
    rows = []
    for comparison in _comparisons(run):
        entrants = {"facepin": RaceEntry(comparison.ours, comparison.inputs)}
        entrants["the peer"] = RaceEntry(
            comparison.peer, comparison.inputs, comparison.peer_interpreter
        )
        outcomes = race(entrants, run.rounds)
        ours, peer = (1e3 * outcome.seconds for outcome in outcomes.values())
        row = {
            "Work": comparison.work,
            "facepin, ms": significant(ours),
            "Peer": comparison.peer_name,
        }
        row |= {"Peer, ms": significant(peer), "Speed against the peer": times(peer / ours)}
        for name in (
            ("facepin", "the peer") if comparison.ours is not contenders.arcface_crop else ()
        ):
            row[f"Face found by {name}, %"] = percent(outcomes[name].answers > 0)
        rows.append(row)
    method = f"""
        CPU time on one core, from RGB pixels in memory: the mean over the photos, which are
        640 x 480, or over a clip's first {FRAMES} frames, in each contender's median of
        {run.rounds} alternating rounds. The legacy mesh is the smaller one. Against MediaPipe, both
        look for one face and otherwise have their default settings, so neither searches while it
        tracks that face; only in the row of all faces does facepin look for more.
        YuNet runs through facepin's own code.
        dlib's program is its HOG detector, without upsampling, and its published model.
        Both crops are 112 px wide."""
    yield table("Photos and video in Python", rows, method)


def _comparisons(run: RunOptions) -> Iterator[Comparison]:
    photos, aligner = single_faces(run, SMALL), Aligner()
    bare = [(photo.pixels,) for photo in photos]
    if run.mediapipe:
        peer = "MediaPipe's legacy mesh", partial(contenders.mediapipe_solution, still=True)
        for work, most in (("its largest face", 1), ("all its faces", None)):
            ours = partial(contenders.face_finder, most)
            yield Comparison(f"A bare photo, {work}", bare, ours, *peer, run.mediapipe)
        peer = "Face Landmarker", partial(contenders.landmarker_finder, run.face_landmarker)
        yield Comparison("A bare photo, all its faces", bare, ours, *peer, run.mediapipe)

        peer = "MediaPipe's legacy tracking", partial(contenders.mediapipe_solution, still=False)
        for clip in CLIPS:
            frames = [(frame,) for frame in first_frames(run, run.data / "video" / clip, FRAMES)]
            height, width, _ = frames[0][0].shape
            work = f"A tracked frame of {clip}, {width} x {height}"
            yield Comparison(work, frames, contenders.tracker, *peer, run.mediapipe)

    yunet = partial(contenders.detector, run.yunet)
    yield Comparison("Detection alone", bare, contenders.detector, "YuNet", yunet)

    ours = partial(contenders.dlib_program, "facepin.dlib_api", DEFAULT_MODEL)
    peer = partial(contenders.dlib_program, "dlib", str(PUBLISHED))
    yield Comparison("dlib's program, through `dlib_api`", bare, ours, "dlib", peer)

    fitted = [(one.pixels, aligner.fit(one.pixels, one.boxes).landmarks[0]) for one in photos]
    crop = contenders.arcface_crop
    yield Comparison("An ArcFace crop", fitted, crop, "dlib's chip", contenders.dlib_chip)

"""The jitter and the lag of tracked landmarks, beside MediaPipe's Face Landmarker."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import cv2
import numpy as np

import contenders
from context import RunOptions
from derived import HELD_OUT
from facepin import read_image
from facepin.geometry import Array, Pixels
from facepin.imaging.video import Video
from race import RaceEntry, race
from report import table

RATE, STILL_FRAMES, SWAYING_FRAMES = 30, 45, 60
SETTLING_FRAMES = 15  # The first frames are not measured, because every filter starts cold.
NOISE = 3  # The camera's noise, in grey levels.
PHOTOS, CLIP_FRAMES = 6, 300
INNER = np.s_[:, 17:]  # The jaw is left out, because the two libraries define it differently.


def jitter_and_lag(run: RunOptions) -> Iterator[str]:
    photos = run.some(sorted((run.data / "london").glob("*.jpg"))[HELD_OUT][:PHOTOS])
    figures: dict[str, list[list[float]]] = {}
    for path in photos:
        frames, motions = _swaying(read_image(path, colour=True).pixels)
        for name, points in _track(run, frames, RATE).items():
            figures.setdefault(name, []).append(_against_motion(points, motions))
    rows = {}
    for name, each in figures.items():
        still, moving, lag = np.mean(each, axis=0)
        rows[name] = {
            "Tracker": name,
            "Jitter, still": f"{still:.2f}",
            "Jitter, swaying": f"{moving:.2f}",
            "Lag, swaying": f"{lag:z.0f}",
        }
    for clip, signal in (("turning", lambda points: points[INNER]), ("blinking", _eyelid_gaps)):
        video = Video(run.data / "video" / f"{clip}.mp4")
        times, frames = zip(*islice(video, 60 if run.most else CLIP_FRAMES), strict=True)
        rate = (len(times) - 1) / (times[-1] - times[0])
        tracks = _track(run, frames, rate)
        for name in [name for name in tracks if f"{name}, unsmoothed" in tracks]:
            smoothed, raw = signal(tracks[name]), signal(tracks[f"{name}, unsmoothed"])
            rows[name][f"Lag, {clip}"] = f"{1000 * _lag(smoothed, raw) / rate:z.0f}"
    yield table(
        "Smoothing",
        list(rows.values()),
        f"""{len(photos)} held-out London photos, with camera noise, stand still and then sway once
        a second, at {RATE} frames a second. Jitter is the root mean square step of the 51 inner
        points between frames, less the true motion, in % of the distance between the outer eye
        corners; in motion, lag adds to it. Lag is the delay in milliseconds that best explains the
        points: behind the true sway, and in up to {CLIP_FRAMES} frames of two real clips, behind
        the same tracker's unsmoothed points or eyelids. MediaPipe is its Face Landmarker, in video
        mode.""",
    )


def _track(run: RunOptions, frames: list[Pixels], rate: float) -> dict[str, Array]:
    """Each tracker's points (frames, 68, 2), which are NaN where it has no face."""
    inputs, entries = [(frame,) for frame in frames], {}
    for suffix, smooth in (("", True), (", unsmoothed", False)):
        entries[f"facepin{suffix}"] = RaceEntry(partial(contenders.tracked_points, smooth), inputs)
        if run.mediapipe:
            task = run.data.parent / "models/face_landmarker.task"
            load = partial(contenders.landmarker_points, task, rate, smooth)
            entries[f"MediaPipe{suffix}"] = RaceEntry(load, inputs, run.mediapipe)
    return {name: result.answers[SETTLING_FRAMES:] for name, result in race(entries).items()}


def _swaying(photo: Pixels) -> tuple[list[Pixels], Array]:
    """A clip made from a photo, and the (frames, 2, 3) true motions of its measured frames."""
    random, side, frames, motions = np.random.default_rng(0), len(photo), [], []
    for frame in range(-STILL_FRAMES, SWAYING_FRAMES):
        swing = 1 - np.cos(2 * np.pi * max(frame, 0) / RATE)
        motion = cv2.getRotationMatrix2D((side / 2, side), -4 * swing, 1)
        moved = cv2.warpAffine(photo, motion, photo.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        noise = NOISE * random.standard_normal((*photo.shape[:2], 1), np.float32)
        frames.append(np.rint(moved + noise).clip(0, 255).astype(np.uint8))
        motions.append(motion)
    return frames, np.array(motions[SETTLING_FRAMES:])


def _against_motion(points: Array, motions: Array) -> list[float]:
    """The jitter at rest and in motion, and the lag. The truth is the resting points, moved."""
    start = STILL_FRAMES - SETTLING_FRAMES
    resting = points[:start].mean(axis=0)
    truth = np.insert(resting, 2, 1, axis=1) @ motions.transpose(0, 2, 1)
    steps = np.diff((points - truth)[INNER], axis=0) / np.linalg.norm(resting[36] - resting[45])
    squares = (steps**2).sum(axis=2)
    jitters = [100 * np.sqrt(part.mean()) for part in (squares[:start], squares[start:])]
    return [*jitters, 1000 * _lag(points[start:][INNER], truth[start:][INNER]) / RATE]


def _lag(signal: Array, reference: Array) -> float:
    """The delay in frames, by least squares: signal = reference - delay * its velocity."""
    products = (reference - signal) * (velocity := np.gradient(reference, axis=0))
    is_known = ~np.isnan(products)
    return products[is_known].sum() / (velocity[is_known] ** 2).sum()


def _eyelid_gaps(points: Array) -> Array:
    return (points[:, [41, 40, 47, 46], 1] - points[:, [37, 38, 43, 44], 1]).mean(axis=1)

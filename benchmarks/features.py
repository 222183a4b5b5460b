"""Each feature through Python, the command and HTTP, on a small and on a large input."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import cv2

import facepin
from context import MAIN_PYTHON, RunOptions
from facepin import Aligner, Detector, Face, Tracker
from facepin.cli import main as facepin_command
from facepin.geometry import Pixels
from facepin.imaging.encode import encode_image
from facepin.imaging.video import Video
from facepin.pipeline.result import offered_includes
from inputs import LARGE, SMALL, BoxedPhoto, first_frames, single_faces
from load import MeasuredServer, facepin_server
from report import Row, significant, table

INTERFACES = ("Python", "Command", "HTTP")
FRAMES = 40
COPIES = {"small": 5, "large": 3}  # The command gets copies, to amortise loading the model.


@dataclass(frozen=True)
class FeatureCase:
    options: dict[str, str] = field(default_factory=dict)  # the command's flags and HTTP's query
    keywords: dict[str, object] = field(default_factory=dict)  # the arguments of `find_faces`
    derive: Callable[[Pixels, Face], object] = lambda image, face: None
    needs_detection: bool = False

    @property
    def is_crop(self) -> bool:
        return "template" in self.options


def _crop(**options: object) -> FeatureCase:
    def cut(image: Pixels, face: Face) -> bytes:
        return encode_image(facepin.crop_faces(image, face.landmarks, **options)[0].image, "png")

    return FeatureCase({name: str(value) for name, value in options.items()}, derive=cut)


def _include(name: str, derive: Callable = lambda *_: None, **keywords: bool) -> FeatureCase:
    return FeatureCase({"include": name}, keywords, derive)


FEATURES = {
    "A box": FeatureCase(),
    "Detection": FeatureCase(needs_detection=True),
    "Detection with `rotations`": FeatureCase(
        {"rotations": ""}, {"rotations": True}, needs_detection=True
    ),
    "`effort=best`": FeatureCase({"effort": "best"}, {"effort": "best"}),
    "`point_scores`": _include("point_scores", point_scores=True),
    "`pupils`": _include("pupils", pupils=True),
    "`pose`": _include("pose", lambda _, face: facepin.head_pose(face.landmarks)),
    "`landmarks_3d`": _include("landmarks_3d", lambda _, f: facepin.landmarks_3d(f.landmarks)),
    "`eyes`": _include(
        "eyes", lambda _, f: facepin.eye_openings(f.landmarks, f.point_scores), point_scores=True
    ),
    "`quality`": _include("quality", facepin.face_quality),
    "An `arcface` crop": _crop(template="arcface"),
    "An `insightface` crop of 256 x 320, with a margin": _crop(
        template="insightface", size="256x320", margin=0.2
    ),
}


def every_interface(run: RunOptions) -> Iterator[str]:
    offered = offered_includes(Aligner())
    features = {
        name: feature
        for name, feature in FEATURES.items()
        if feature.options.get("include", "pose") in offered
    }
    rows = {name: {"Feature": name} for name in (*features, "A tracked frame")}
    # With one server process, the first of the two timed runs warms up the second.
    with facepin_server(MAIN_PYTHON, "--processes=1") as server:
        for size, shape, zoom in (("small", SMALL, 1), ("large", LARGE, 4)):
            photos = run.some(single_faces(run, shape))
            with tempfile.TemporaryDirectory() as folder:
                table_path = _write(photos * COPIES[size], Path(folder))
                for name, feature in features.items():
                    calls = (
                        partial(_in_python, feature, photos),
                        partial(_by_command, feature, table_path),
                        partial(_over_http, feature, photos, server),
                    )
                    counts = len(photos), len(photos) * COPIES[size], len(photos)
                    rows[name] |= _timed(size, calls, counts)
                calls, count = _tracking(run, zoom, Path(folder), server)
                rows["A tracked frame"] |= _timed(size, calls, [count] * 3)
    method = """
        Milliseconds for one image, from its JPEG to the result, one image at a time, in the median
        of five runs. A small photo is 640 x 480 and a large one 4000 x 3000; each has a box unless
        the face is detected. For quality and crops Python decodes the whole photo, where the others
        decode what they need.
        The command runs over a folder on one thread, and Python's start is left out. Crops
        are encoded as PNG. A small frame is 270 x 480 and a large one 1080 x 1920; Python and the
        command read them from a video, and HTTP takes them as JPEGs in a lossless stream."""
    yield table("Each feature", list(rows.values()), method)


def _timed(size: str, calls: Sequence[Callable[[], object]], counts: Sequence[int]) -> Row:
    row = {}
    for name, work, count in zip(INTERFACES, calls, counts, strict=True):
        laps = []
        for _ in range(5):
            start = time.perf_counter()
            work()
            laps.append(time.perf_counter() - start)
        row[f"{name}, {size}"] = significant(1e3 * statistics.median(laps) / count)
    return row


def _write(photos: Sequence[BoxedPhoto], folder: Path) -> Path:
    """Writes the photos and a CSV of their boxes into one folder, and returns the CSV's path."""
    (folder / "photos").mkdir()
    lines = ["file,x1,y1,x2,y2"]
    for number, photo in enumerate(photos):
        (folder / f"photos/{number}.jpg").write_bytes(photo.jpeg)
        lines.append(",".join(map(str, [f"{number}.jpg", *photo.boxes[0]])))
    (folder / "photos/boxes.csv").write_text("\n".join(lines))
    return folder / "photos/boxes.csv"


def _in_python(feature: FeatureCase, photos: list[BoxedPhoto]) -> None:
    for photo in photos:
        image = photo.jpeg
        if feature.is_crop or feature.options.get("include") == "quality":
            image = facepin.decode_image(photo.jpeg, colour=feature.is_crop).pixels
        boxes = None if feature.needs_detection else photo.boxes
        for face in facepin.find_faces(image, boxes, **feature.keywords):
            feature.derive(image, face)


def _by_command(feature: FeatureCase, boxes: Path) -> None:
    flags = [f"--{name}={value}".rstrip("=") for name, value in feature.options.items()]
    with tempfile.TemporaryDirectory() as out:
        flags += [f"--crops={out}/crops"] if feature.is_crop else []
        flags += [] if feature.needs_detection else [f"--boxes={boxes}"]
        _command("align", boxes.parent, "--jobs=1", f"--out={out}/faces.jsonl", *flags)


def _over_http(feature: FeatureCase, photos: list[BoxedPhoto], server: MeasuredServer) -> None:
    query = urlencode({name: value or "true" for name, value in feature.options.items()})
    path = f"/align{'/crop' * feature.is_crop}?{query}"
    server.send(
        [(path if feature.needs_detection else f"{path}&{p.query}", p.jpeg) for p in photos]
    )


def _tracking(
    run: RunOptions, zoom: int, folder: Path, server: MeasuredServer
) -> tuple[list[Callable[[], None]], int]:
    """Returns a function for each interface that tracks an enlarged clip, and the frame count."""
    frames = first_frames(run, run.data / "video/blinking.mp4", FRAMES)
    frames = [cv2.resize(frame, None, fx=zoom, fy=zoom) for frame in frames]
    jpegs, clip = [encode_image(frame, "jpeg") for frame in frames], folder / "clip.mp4"
    writer = cv2.VideoWriter(clip, cv2.VideoWriter.fourcc(*"mp4v"), 20, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1])
    writer.release()
    aligner, detector = Aligner(), Detector()

    def in_python() -> None:
        tracker = Tracker(aligner, detector)
        for _, frame in Video(clip):
            tracker.update(frame)

    def over_http() -> None:
        with server.stream() as stream:
            for jpeg in jpegs:
                stream.send(jpeg)
                if "faces" not in (answer := json.loads(stream.recv(60))):
                    raise RuntimeError(f"a frame failed: {answer}")

    by_command = partial(_command, "track", clip, f"--out={folder}/frames.jsonl", "--overwrite")
    return [in_python, by_command, over_http], len(frames)


def _command(*arguments: object) -> None:
    if facepin_command([*map(str, arguments), "--quiet"]):
        raise RuntimeError(f"facepin {arguments} failed")

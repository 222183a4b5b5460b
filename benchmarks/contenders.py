"""The calls that are timed, and the child process that makes them.

Each library is imported inside the function that uses it, because this file runs in two
environments: MediaPipe's has no dlib, and the main one has no MediaPipe.
"""

import itertools
import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Contender:
    """One library's way of doing a benchmarked task.

    Only `call` is timed. `prepare` converts an input to the arguments of `call`, and `read`
    converts its result to a number or an array.
    """

    call: Callable[..., Any]
    read: Callable[[Any], Any] = len
    prepare: Callable[..., tuple] = lambda *arguments: arguments
    size_bytes: int = 0


def fit_record(landmarks: Any, score: float | None = None) -> np.ndarray:
    fields = [("landmarks", float, np.shape(landmarks)), ("score", float)]
    return np.array((landmarks, np.nan if score is None else score), fields)


# The aligners' input is an image and keyword arguments that locate the face:
# {"boxes": ...}, {"previous": ...} or {"five_points": ...}.


def aligner(model: str | Path, **options: str) -> Contender:
    from facepin import Aligner

    loaded = Aligner(model)
    loaded.warm()
    return Contender(
        lambda image, start: loaded.align(image, **start),
        lambda faces: fit_record(faces[0].landmarks, faces[0].score),
        lambda image, start: (image, start | options),
        loaded.size_bytes,
    )


def pipeline(*include: str) -> Contender:
    from facepin import Aligner
    from facepin.pipeline.options import parse_options
    from facepin.pipeline.pipeline import Pipeline

    def prepare(image: np.ndarray, start: dict) -> tuple:
        return image, parse_options(
            {"boxes": [np.ravel(start["boxes"]).tolist()], "include": include}
        )

    return Contender(Pipeline([Aligner()]).align, prepare=prepare)


def onnx_graph(graph: bytes) -> Contender:
    from facepin.engine.onnx import open_session

    def prepare(image: np.ndarray, start: dict) -> tuple:
        return ["landmarks"], {"image": image, "boxes": np.float32([start["boxes"]])}

    session = open_session(graph)
    return Contender(session.run, lambda outputs: fit_record(outputs[0][0]), prepare, len(graph))


def dlib_predictor(model: Path) -> Contender:
    import dlib

    return Contender(
        dlib.shape_predictor(str(model)),
        lambda shape: fit_record([(point.x, point.y) for point in shape.parts()]),
        lambda image, start: (image, dlib.rectangle(*map(round, start["boxes"]))),
        model.stat().st_size,
    )


def mediapipe_mesh(*, attention: bool) -> Contender:
    """MediaPipe's mesh, without its detector.

    With `attention`, the larger mesh runs twice, the second time on a crop around its first result.
    """
    import mediapipe
    from mediapipe.framework.formats.rect_pb2 import NormalizedRect
    from mediapipe.python.solution_base import SolutionBase

    from facepin_trainer.labelling.mapping import EYE_CORNERS, VERTEX_COUNT, read_mapping
    from facepin_trainer.labelling.networks import MESH_GRAPH
    from facepin_trainer.labelling.outline import as_drawn
    from facepin_trainer.labelling.views import Region

    graph = SolutionBase(graph_config=MESH_GRAPH, side_inputs={"with_attention": attention})
    mapping = read_mapping()

    def run_mesh(image: np.ndarray, region: Region) -> tuple[np.ndarray, Any]:
        size = np.array(image.shape[1::-1])
        (x, y), (width, height) = (region.centre + 0.5) / size, region.size / size
        place = NormalizedRect(
            x_center=x, y_center=y, width=width, height=height, rotation=region.roll
        )
        return image, graph.process({"image": image, "region": place}).vertices

    def in_pixels(image: np.ndarray, mesh: Any) -> np.ndarray:
        height, width, _ = image.shape
        vertices = np.array([(vertex.x, vertex.y, vertex.z) for vertex in mesh.landmark])
        return vertices * (width, height, width) - (0.5, 0.5, 0)

    def call(image: np.ndarray, region: Region) -> tuple[np.ndarray, Any]:
        _, mesh = run_mesh(image, region)
        if not attention or mesh is None:
            return image, mesh
        points = in_pixels(image, mesh)[:, :2]
        return run_mesh(image, Region.around(points, points[EYE_CORNERS]))

    def read(found: tuple[np.ndarray, Any]) -> np.ndarray:
        if found[1] is None:
            return fit_record(np.full((68, 2), np.nan))
        # The smaller mesh lacks only the irises, which the mapping does not use.
        return fit_record(
            as_drawn(mapping.points(np.resize(in_pixels(*found), (VERTEX_COUNT, 3))))[:, :2]
        )

    def prepare(image: np.ndarray, start: dict) -> tuple:
        return image, Region.around(np.reshape(start["boxes"], (2, 2)), np.array([[0, 0], [1, 0]]))

    weights = f"modules/face_landmark/face_landmark{'_with_attention' * attention}.tflite"
    return Contender(call, read, prepare, Path(mediapipe.__path__[0], weights).stat().st_size)


# The detectors' and trackers' input is an RGB image, and their result is the number of faces found.


def detector(*source: str) -> Contender:
    from facepin import Detector

    return Contender(Detector(*source).detect, lambda found: len(found.boxes))


def face_finder(max_faces: int | None = 1) -> Contender:
    from facepin import find_faces

    return Contender(partial(find_faces, max_faces=max_faces))


def dlib_program(module: str, model: str) -> Contender:
    dlib = import_module(module)
    detect, predict = dlib.get_frontal_face_detector(), dlib.shape_predictor(model)
    return Contender(lambda image: [predict(image, box) for box in detect(image)])


def tracker() -> Contender:
    from facepin import Aligner, Detector, Tracker

    return Contender(Tracker(Aligner(), Detector(), max_faces=1).update)


def mediapipe_solution(*, still: bool) -> Contender:
    from mediapipe.python.solutions.face_mesh import FaceMesh

    solution = FaceMesh(static_image_mode=still, max_num_faces=1)
    return Contender(solution.process, lambda found: len(found.multi_face_landmarks or []))


# The input of these two is a video's next frame, and their result is one face's 68 points.


def tracked_points(smooth: bool) -> Contender:
    from facepin import Aligner, Detector, Tracker

    return Contender(
        Tracker(Aligner(), Detector(), max_faces=1, smooth=smooth).update,
        lambda faces: faces[0].landmarks if faces else np.full((68, 2), np.nan),
    )


def landmarker_points(task: Path, rate: float, smooth: bool) -> Contender:
    import mediapipe
    from mediapipe.tasks.python import BaseOptions, vision

    from facepin_trainer.labelling.mapping import read_mapping

    # The Face Landmarker has no switch for its filter, but it smooths only if it follows one face.
    options = vision.FaceLandmarkerOptions(
        BaseOptions(str(task)), vision.RunningMode.VIDEO, num_faces=1 if smooth else 2
    )
    landmarker, frames = vision.FaceLandmarker.create_from_options(options), itertools.count()
    mapping = read_mapping()

    def call(frame: np.ndarray) -> np.ndarray:
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, np.ascontiguousarray(frame))
        faces = landmarker.detect_for_video(image, round(1000 * next(frames) / rate)).face_landmarks
        if not faces:
            return np.full((68, 2), np.nan)
        vertices = np.array([(vertex.x, vertex.y, vertex.z) for vertex in faces[0]])
        return mapping.points(vertices * (image.width, image.height, image.width))[:, :2] - 0.5

    return Contender(call, np.asarray)


# These give the mesh and what is read from it. Their input is an RGB image, or a stream's JPEG.

_MESH_FIELDS = {"mesh": (478, 3), "transform": (4, 4), "blendshapes": (52,), "gaze": (2,)}


def mesh_record(found: Mapping[str, Any]) -> np.ndarray:
    """One face's results, with NaN for those that are missing."""
    record = np.empty((), [(name, float, shape) for name, shape in _MESH_FIELDS.items()])
    for name in _MESH_FIELDS:
        record[name] = found.get(name, np.nan)
    return record


def mesh_finder(model: str) -> Contender:
    """It also takes a box, or None to detect the face."""
    from facepin import find_faces

    find = partial(find_faces, model=model, max_faces=1, include=list(_MESH_FIELDS))
    return Contender(find, lambda faces: mesh_record(faces[0].outputs if faces else {}))


def mesh_tracker() -> Contender:
    import facepin

    tracker = facepin.Tracker(
        facepin.Aligner(), facepin.Detector(), max_faces=1, include=list(_MESH_FIELDS)
    )

    def call(frame: np.ndarray) -> list:
        return [
            (
                *(facepin.face_mesh(face), facepin.face_transform(face, frame)),
                *(facepin.face_blendshapes(face), facepin.face_gaze(face)),
            )
            for face in tracker.update(frame)
        ]

    return Contender(call)


def stream_frame(*include: str) -> Contender:
    from facepin import Aligner, Detector
    from facepin.pipeline.options import TrackOptions
    from facepin.pipeline.pipeline import Pipeline
    from facepin.pipeline.result import to_json
    from facepin.tracking.tracker import FramePipeline

    frames = FramePipeline(Pipeline([Aligner()], Detector()), TrackOptions(include=include))
    return Contender(lambda jpeg: to_json(frames.locate(frames.prepare(jpeg)).result))


def landmarker_finder(task: Path) -> Contender:
    """Face Landmarker with its default settings. Its result is the number of faces."""
    call = face_landmarker(task, video=False, extras=False).call
    return Contender(call, lambda result: len(result[1].face_landmarks))


def face_landmarker(task: Path, *, video: bool, extras: bool = True) -> Contender:
    """Without `extras` it gives only the mesh, as it does by default."""
    import mediapipe
    from mediapipe.tasks.python import BaseOptions, vision

    options = vision.FaceLandmarkerOptions(
        BaseOptions(str(task)),
        vision.RunningMode.VIDEO if video else vision.RunningMode.IMAGE,
        output_face_blendshapes=extras,
        output_facial_transformation_matrixes=extras and not video,
    )
    landmarker, milliseconds = vision.FaceLandmarker.create_from_options(options), count(0, 50)

    def call(pixels: np.ndarray) -> tuple[tuple[int, ...], Any]:
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels)
        if video:
            return pixels.shape, landmarker.detect_for_video(image, next(milliseconds))
        return pixels.shape, landmarker.detect(image)

    def read(result: tuple[tuple[int, ...], Any]) -> np.ndarray:
        (height, width, _), found = result
        if video or not found.face_landmarks:
            return mesh_record({})
        vertices = np.array([(each.x, each.y, each.z) for each in found.face_landmarks[0]])
        mesh = vertices * (width, height, width) - (0.5, 0.5, 0)
        if not extras:
            return mesh_record({"mesh": mesh})
        # Its first shape is "_neutral", and it has no tongueOut, which is ARKit's last.
        shapes = [shape.score for shape in found.face_blendshapes[0][1:]] + [np.nan]
        matrix = found.facial_transformation_matrixes[0]
        return mesh_record({"mesh": mesh, "transform": matrix, "blendshapes": shapes})

    return Contender(call, read)


# The croppers' input is an RGB image and one face's landmarks.


def arcface_crop() -> Contender:
    from facepin import crop_faces

    return Contender(crop_faces)


def dlib_chip() -> Contender:
    import dlib

    def prepare(image: np.ndarray, landmarks: np.ndarray) -> tuple:
        points = [dlib.point(*map(round, point)) for point in landmarks.tolist()]
        return image, dlib.full_object_detection(dlib.rectangle(), points), 112

    return Contender(dlib.get_face_chip, prepare=prepare)


class ContenderHost:
    """Holds the contenders in the child process. race.py calls its methods through a pipe."""

    def __init__(self) -> None:
        self._loaded: dict[Any, tuple[Contender, list[tuple]]] = {}

    def load(self, name: Any, load: Callable[[], Contender], inputs: Sequence[tuple]) -> int:
        contender = load()
        self._loaded[name] = contender, [contender.prepare(*each) for each in inputs]
        # Warm up with three calls, because a tracker compiles its kernels on the second frame.
        for arguments in self._loaded[name][1][:3]:
            contender.call(*arguments)
        return contender.size_bytes

    def run(self, name: Any) -> tuple[list[float], np.ndarray]:
        """Returns the CPU seconds and the result of each call.

        The results are converted after all the calls, so as not to evict the CPU's caches.
        """
        contender, inputs = self._loaded[name]
        seconds, results = [], []
        for arguments in inputs:
            start = time.process_time()
            results.append(contender.call(*arguments))
            seconds.append(time.process_time() - start)
        return seconds, np.stack([contender.read(result) for result in results])

    def unload(self, name: Any) -> None:
        del self._loaded[name]


if __name__ == "__main__":
    child, answers = ContenderHost(), os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # The replies use the original stdout, so anything that a library prints goes to stderr.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek(1):
        method, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(child, method)(*arguments), answers)
        answers.flush()

"""MediaPipe's face detectors, face mesh and hair segmenter. No other file imports MediaPipe."""

import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from facepin.errors import MissingExtraError, OptionError
from facepin.geometry import Array, Pixels

# This graph runs the mesh network alone, because MediaPipe's FaceMesh would choose its own crop.
MESH_GRAPH = """
input_stream: "image"
input_stream: "region"
input_side_packet: "with_attention"
output_stream: "vertices"
node {
  calculator: "FaceLandmarkCpu"
  input_stream: "IMAGE:image"
  input_stream: "ROI:region"
  input_side_packet: "WITH_ATTENTION:with_attention"
  output_stream: "LANDMARKS:vertices"
}
"""
_HAIR_GRAPH = """
input_stream: "image"
node {
  calculator: "TensorConverterCalculator"
  input_stream: "IMAGE:image"
  output_stream: "TENSORS:input"
  options {
    [mediapipe.TensorConverterCalculatorOptions.ext] { zero_center: false max_num_channels: 4 }
  }
}
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:operators" }
node {
  calculator: "InferenceCalculator"
  input_stream: "TENSORS:input"
  input_side_packet: "OP_RESOLVER:operators"
  output_stream: "TENSORS:output"
  options { [mediapipe.InferenceCalculatorOptions.ext] { model_path: %s delegate { xnnpack {} } } }
}
node {
  calculator: "TensorsToSegmentationCalculator"
  input_stream: "TENSORS:output"
  output_stream: "MASK:mask"
  options {
    [mediapipe.TensorsToSegmentationCalculatorOptions.ext] {
      activation: SOFTMAX
      output_layer_index: 1
    }
  }
}
"""
_HAIR_SHA256 = "d2c940c4fd80edeaf38f5d7387d1b4235ee320ed120080df67c663e749e77633"
# This is low so as to keep turned faces. The mesh network then rejects the false detections.
_DETECTION_CONFIDENCE = 0.25


class MediaPipeNetworks:
    def __init__(self) -> None:
        try:
            from mediapipe.framework.formats.rect_pb2 import NormalizedRect
            from mediapipe.python.solution_base import SolutionBase
            from mediapipe.python.solutions.face_detection import FaceDetection
        except ModuleNotFoundError as error:
            raise MissingExtraError("Labelling", "label") from error
        # This warning is about MediaPipe's own use of protobuf, so a user cannot act on it.
        warnings.filterwarnings("ignore", message=r"SymbolDatabase\.GetPrototype")
        self._near = FaceDetection(_DETECTION_CONFIDENCE, model_selection=0)
        self._far = FaceDetection(_DETECTION_CONFIDENCE, model_selection=1)
        self._mesh = SolutionBase(graph_config=MESH_GRAPH, side_inputs={"with_attention": True})
        self._whole_crop = NormalizedRect(x_center=0.5, y_center=0.5, width=1, height=1)

    def detect(self, image: Pixels) -> list[tuple[Array, Array]]:
        """Each candidate's box corners (2, 2) and eyes (2, 2). A face may come several times."""
        # Without a border, faces that fill the frame are often missed.
        passes = [(self._near, 0), (self._far, 0), (self._near, max(image.shape) // 3)]
        faces = []
        for detector, border in passes:
            padded = np.pad(image, ((border, border), (border, border), (0, 0)))
            size, origin = np.array(padded.shape[1::-1]), border + 0.5
            for detection in detector.process(padded).detections or []:
                box = detection.location_data.relative_bounding_box
                corners = [(box.xmin, box.ymin), (box.xmin + box.width, box.ymin + box.height)]
                eyes = [(eye.x, eye.y) for eye in detection.location_data.relative_keypoints[:2]]
                faces.append((np.array(corners) * size - origin, np.array(eyes) * size - origin))
        return faces

    def face_probability(self, square: Pixels) -> float:
        """How sure both detectors are of a face in the middle, about 40 % as high as the square."""
        near = _central_score(self._near, square)
        # To save time, the slower detector runs only if the faster one has found a face.
        return near and (near + _central_score(self._far, square)) / 2

    def mesh(self, crop: Pixels) -> Array | None:
        """The (478, 3) vertices in a square crop's pixels, or None if it shows no face."""
        found = self._mesh.process({"image": crop, "region": self._whole_crop}).vertices
        if found is None:
            return None
        vertices = np.array([(vertex.x, vertex.y, vertex.z) for vertex in found.landmark])
        return np.asarray(vertices * len(crop) - (0.5, 0.5, 0))


class HairSegmenter:
    """Runs the hair segmenter from `path`, since MediaPipe's wheel does not include its file."""

    def __init__(self, path: Path) -> None:
        if hashlib.sha256(path.read_bytes()).hexdigest() != _HAIR_SHA256:
            raise OptionError(f"{path} is not the hair_segmentation.tflite of MediaPipe 0.8.10")
        try:
            import mediapipe
        except ModuleNotFoundError as error:
            raise MissingExtraError("Finding hair", "label") from error
        self._mediapipe, self._calls = mediapipe, 0
        self._masks: list[Array] = []
        quoted = json.dumps(str(path.resolve()), ensure_ascii=False)
        self._graph = mediapipe.CalculatorGraph(graph_config=_HAIR_GRAPH % quoted)
        self._graph.observe_output_stream("mask", self._keep)
        self._graph.start_run()

    def __call__(self, square: Pixels) -> Array:
        # The network's fourth channel takes the previous frame's mask, which is zero for a photo.
        packet = self._mediapipe.packet_creator.create_image_frame(
            np.pad(square, ((0, 0), (0, 0), (0, 1))), image_format=self._mediapipe.ImageFormat.SRGBA
        )
        self._calls += 1
        self._graph.add_packet_to_input_stream("image", packet.at(self._calls))
        self._graph.wait_until_idle()
        return self._masks.pop()

    def _keep(self, _: str, packet: Any) -> None:
        self._masks.append(self._mediapipe.packet_getter.get_image(packet).numpy_view().copy())


def _central_score(detector: Any, square: Pixels) -> float:
    scores = [0.0]
    for detection in detector.process(square).detections or []:
        box = detection.location_data.relative_bounding_box
        middle = complex(box.xmin + box.width / 2, box.ymin + box.height / 2)
        if abs(middle - (0.5 + 0.53j)) < 0.13 and 0.2 < box.height < 0.55:
            scores.append(detection.score[0])
    return max(scores)

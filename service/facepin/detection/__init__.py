"""Finding faces, for callers who have no boxes."""

from facepin.detection.detector import Detections, Detector

__all__ = ["Detections", "Detector"]

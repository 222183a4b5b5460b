"""Fast facial landmarks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from facepin.aligner import Aligner, Face, Fits
    from facepin.derived import (
        eye_openings,
        face_quality,
        face_regions,
        five_points,
        head_pose,
        landmarks_3d,
    )
    from facepin.derived.crops import Crop, crop_faces
    from facepin.detection import Detections, Detector
    from facepin.drawing import draw_faces
    from facepin.errors import FacepinError
    from facepin.finding import find_faces
    from facepin.imaging import decode_image, read_image
    from facepin.tracking import TrackedFace, Tracker

__all__ = [
    "Aligner",
    "Crop",
    "Detections",
    "Detector",
    "Face",
    "FacepinError",
    "Fits",
    "TrackedFace",
    "Tracker",
    "crop_faces",
    "decode_image",
    "draw_faces",
    "eye_openings",
    "face_quality",
    "face_regions",
    "find_faces",
    "five_points",
    "head_pose",
    "landmarks_3d",
    "read_image",
]

# Names load on first use, so that `facepin --help` does not wait for numba and OpenCV.
_MODULES = {
    "aligner": ("Aligner", "Face", "Fits"),
    "derived.crops": ("Crop", "crop_faces"),
    "derived": (
        "eye_openings",
        "face_quality",
        "face_regions",
        "five_points",
        "head_pose",
        "landmarks_3d",
    ),
    "detection": ("Detections", "Detector"),
    "drawing": ("draw_faces",),
    "errors": ("FacepinError",),
    "finding": ("find_faces",),
    "imaging": ("decode_image", "read_image"),
    "tracking": ("TrackedFace", "Tracker"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"facepin.{module}"), name)
    raise AttributeError(f"module 'facepin' has no attribute {name!r}")

"""Results computed from iBUG's 68 landmarks. Each function takes (68, 2) or (N, 68, 2)."""

from facepin.derived.eyes import Openings, eye_openings
from facepin.derived.points import REGIONS, face_regions, five_points, require_ibug68
from facepin.derived.pose import Pose, head_pose, landmarks_3d
from facepin.derived.quality import Quality, face_quality

__all__ = [
    "REGIONS",
    "Openings",
    "Pose",
    "Quality",
    "eye_openings",
    "face_quality",
    "face_regions",
    "five_points",
    "head_pose",
    "landmarks_3d",
    "require_ibug68",
]

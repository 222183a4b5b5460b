"""Results computed from iBUG's 68 landmarks, and from the close-up points of the eyes and lips."""

from facepin.derived.expression import BLENDSHAPES, Gaze, face_blendshapes, face_gaze
from facepin.derived.eyes import Openings, eye_openings
from facepin.derived.mesh import face_mesh, face_transform, mesh_topology
from facepin.derived.points import REGIONS, face_regions, five_points, require_ibug68
from facepin.derived.pose import Pose, head_pose, landmarks_3d
from facepin.derived.quality import Quality, face_quality

__all__ = [
    "BLENDSHAPES",
    "REGIONS",
    "Gaze",
    "Openings",
    "Pose",
    "Quality",
    "eye_openings",
    "face_blendshapes",
    "face_gaze",
    "face_mesh",
    "face_quality",
    "face_regions",
    "face_transform",
    "five_points",
    "head_pose",
    "landmarks_3d",
    "mesh_topology",
    "require_ibug68",
]

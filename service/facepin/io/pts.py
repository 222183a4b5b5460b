"""Writes landmarks in iBUG's .pts format."""

from facepin.geometry import Array


def format_pts(landmarks: Array) -> str:
    """Format one face's (points, 2) landmarks. The format counts pixels from 1, so 1 is added."""
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in landmarks.tolist())
    return f"version: 1\nn_points: {len(landmarks)}\n{{\n{lines}}}\n"


def pts_name(image_stem: str, face: int, faces: int) -> str:
    """Name a file as iBUG does: photo.pts for one face, or photo_1.pts and so on for several."""
    return f"{image_stem}.pts" if faces == 1 else f"{image_stem}_{face + 1}.pts"

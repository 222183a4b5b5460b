"""Following faces through video."""

from facepin.tracking.tracker import TrackedFace, Tracker

__all__ = ["TrackedFace", "Tracker"]

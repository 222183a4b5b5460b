"""Refuses a run that would not fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

from facepin.errors import LimitError
from facepin_trainer.augment.corpus import RECORD
from facepin_trainer.augment.crop_cache import CROP_REACH, NATIVE_SLACK
from facepin_trainer.settings import Settings

_PROGRAM = 400e6
_PYTORCH = 700e6
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def estimate_bytes(settings: Settings, images: int, points: int, corpus_pictures: int = 0) -> float:
    """An upper estimate: it takes every crop to be as fine as any can be."""
    crop = (2 * CROP_REACH * NATIVE_SLACK * settings.resolution) ** 2
    outputs = 2 * points + 16
    sample = settings.group_count(points) * settings.probes + settings.trees + 5 * outputs
    leaves = settings.trees * 2**settings.depth * outputs * (16 + 3 * settings.stages)
    return float(
        _PROGRAM
        + _PYTORCH * bool(settings.network_samples)
        + images * crop * (1.4 if settings.low_quality else 1)
        + corpus_pictures * 2 * RECORD.itemsize
        + (images or corpus_pictures) * settings.views * settings.view_starts * sample
        + leaves
    )


def available_bytes() -> float:
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # No container, or one without a limit.
        return min(available, int(_CONTAINER_LIMIT.read_text()))
    return available


def require_memory(needed: float) -> None:
    available = available_bytes()
    if needed > available:
        raise LimitError(
            f"training would need about {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} "
            "GB are free: lower --resolution, --views, --view-starts or --trees, or the images"
        )

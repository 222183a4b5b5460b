"""What the close-up networks of a face predict. They are named `eye` and `mouth` in a model.

The eye network sees the eye on the image's left as it is, and the other one in a mirror.
"""

import numpy as np

from facepin.model.network import Output
from facepin.schemes import IBUG68, MIRRORED_ORDER

EYE_POINTS = np.array([np.arange(36, 42), MIRRORED_ORDER[36:42]])
MOUTH_POINTS = np.arange(48, 68)
"""The landmarks that the networks' first outputs replace."""

_RING_PAIRS = [(at, (10 - at) % 20) for at in (*range(5), *range(11, 15))]
_LIP_PAIRS = tuple((ring + a, ring + b) for ring in (0, 20) for a, b in _RING_PAIRS)
_MOUTH_PAIRS = tuple((a - 48, b - 48) for a, b in IBUG68.mirror_pairs if a in MOUTH_POINTS)


def _points(name: str, count: int, pairs: tuple[tuple[int, int], ...] = ()) -> Output:
    return Output(
        name=name, shape=(count, 2), kind="points", mirror_pairs=pairs, mirror_signs=(-1, 1)
    )


PART_OUTPUTS = {
    "eye": (
        *(_points("eye_points", 6), _points("lids", 16), _points("irises", 5)),
        *(Output(name="eyes_shut", kind="logit"), Output(name="eyes_covered", kind="logit")),
    ),
    "mouth": (
        *(_points("mouth_points", 20, _MOUTH_PAIRS), _points("lips", 40, _LIP_PAIRS)),
        *(Output(name="mouth_shut", kind="logit"), Output(name="mouth_covered", kind="logit")),
    ),
}
"""`lids`, `irises` and `lips` are the mesh vertices that schemes.py lists."""

CALIBRATION_SHAPE = 3, 12
"""Three logistic regressions, each as its weights and then its intercept. They give the probability
that an eye is covered, the same for the mouth, and the score. engine/close_ups.py has the features.
"""

"""Finding the mirror pairs: the points that swap places when an image is flipped left to right."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from facepin.geometry import Array
from facepin.schemes import mirror_order
from facepin_trainer.datasets import Dataset, Finding
from facepin_trainer.datasets.points import name_key, select_pairs
from facepin_trainer.shapes import as_complex, centred, mean_shape, superimpose

Pairs = list[tuple[int, int]]

_TILTS = np.radians(range(-90, 90, 6))
# Training flips images left to right, so the axis of symmetry must be within this angle of the
# vertical. Any axis will do if the objects' rotations span more than _WIDE_SPAN.
_MAX_TILT = np.radians(23)
_WIDE_SPAN = np.radians(90)
# The asymmetry allowed in the mean shape, as a fraction of its radius. It grows with the sampling
# error up to _MAX_TOLERANCE. Pairs that the point names imply are allowed much more.
_TOLERANCE = 0.03
_MAX_TOLERANCE = 0.08
_NAMED_TOLERANCE = 0.25
# Matches the side in a point's name: left or right, or the letter in l_ear, ear.R, Lear or earR.
_SIDE = re.compile(r"(?i:left|right|(?<![a-z])[lr](?![a-z])|^[lr])|(?<=[a-z])[LR](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def infer_mirror_pairs(dataset: Dataset) -> Pairs | None:
    """The mirror pairs: as declared, or else from the point names, or else from the mean shape.

    Returns None if mirroring is not safe, because a mirrored sample would not be a valid sample.
    """
    if whole := dataset.all_points:
        # Use all points: one selected eye looks symmetric, but it mirrors to the other eye.
        selected = [whole.point_names.index(name) for name in dataset.point_names]
        return select_pairs(infer_mirror_pairs(whole), selected)
    if dataset.mirror_pairs is not None:
        return dataset.mirror_pairs
    points = dataset.shapes()
    mean = mean_shape(points)
    if len(mean) < 2 or np.isnan(mean).any():
        return None
    rotations = np.nansum(centred(as_complex(points)) * mean.conjugate(), axis=1)
    span = np.ptp(np.percentile(np.angle(rotations), [10, 90]))
    max_tilt = np.pi if span > _WIDE_SPAN else _MAX_TILT
    if named := pairs_from_names(dataset.point_names):
        asymmetry, tilt = _asymmetry(mean, mirror_order(named, len(mean)))
        if asymmetry < _NAMED_TOLERANCE and abs(tilt) < max_tilt:
            return named
    if len(mean) < 3:
        return None
    fits = [_reflect(mean, tilt) for tilt in _TILTS if abs(tilt) < max_tilt]
    fits = [fit for fit in fits if abs(fit[1]) < max_tilt]
    asymmetry, tilt, partners = min(fits, key=lambda fit: fit[0], default=(np.inf, 0, mean))
    spread = np.nanmedian(np.abs(superimpose(as_complex(points[:500]), mean) - mean))
    if asymmetry >= min(_TOLERANCE + 3 * spread / np.sqrt(len(points)), _MAX_TOLERANCE):
        return None
    return _pair_up(mean * np.exp(-1j * tilt), partners) or None


def pairs_from_names(names: Sequence[str]) -> Pairs:
    """Pairs names such as left_ear and right_ear. Returns [] if a left or right has no partner."""
    places = {name_key(name): index for index, name in enumerate(names)}
    pairs = []
    for index, name in enumerate(names):
        other = _SIDE.sub(lambda side: _OTHER_SIDE[side[0].lower()], name)
        if name_key(other) in places:
            pairs.append((index, places[name_key(other)]))
        elif re.search("left|right", name, re.IGNORECASE):
            return []
    return [(first, second) for first, second in pairs if first < second]


def check_declared_pairs(dataset: Dataset) -> Iterator[Finding]:
    """An error if the data declares pairs that its own mean shape contradicts."""
    dataset = dataset.all_points or dataset
    declared, names = dataset.mirror_pairs, dataset.point_names
    if not declared or dataset.has_face_scheme:
        return
    # A shape without symmetry, such as an animal seen from the side, cannot contradict its pairs.
    if (found := infer_mirror_pairs(replace(dataset, mirror_pairs=None))) is None:
        return
    mean = mean_shape(dataset.shapes())
    stated, seen = (mirror_order(pairs, len(names)) for pairs in (declared, found))
    if _asymmetry(mean, stated)[0] > _asymmetry(mean, seen)[0] + _NAMED_TOLERANCE:
        point = int(np.abs(mean[stated] - mean[seen]).argmax())
        yield Finding(
            "error",
            "the declared mirror pairs (flip_idx) do not match the shape",
            f"point {names[point]} is paired with {names[stated[point]]}, but mirrors to "
            f"{names[seen[point]]}; the shape suggests {seen.tolist()}",
            skippable=False,
        )


def _asymmetry(mean: Array, partners: Array) -> tuple[float, float]:
    """Measures how well `partners` maps the mean shape onto its own reflection.

    Returns the RMS distance for the best axis of symmetry, and that axis's tilt in radians.
    """
    rotation = np.exp(1j * np.angle(-(mean * mean[partners]).sum()))
    gaps = np.abs(mean + rotation * mean[partners].conjugate())
    return float(np.sqrt((gaps**2).mean())), float(np.angle(rotation) / 2)


def _reflect(mean: Array, tilt: float) -> tuple[float, float, Array]:
    """Finds an axis of symmetry near `tilt`. Returns its asymmetry, tilt and partner indices."""
    for _ in range(3):
        reflected = -np.exp(2j * tilt) * mean.conjugate()
        _, partners = linear_sum_assignment(np.abs(mean[:, None] - reflected) ** 2)
        asymmetry, tilt = _asymmetry(mean, partners)
    return asymmetry, tilt, partners


def _pair_up(mean: Array, partners: Array) -> Pairs:
    """Refines a rough matching of an upright mean shape into pairs, or [] if it is not mutual.

    The rough matching can confuse points that are very close, such as those of closed lips.
    """
    reflected = -mean.conjugate()
    x, y = reflected.real, reflected.imag
    # Fit a polynomial warp first, to remove the asymmetry that a slight mean yaw causes.
    terms = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    terms = terms[:, : max(3, len(mean) // 4)]
    warped = terms @ np.linalg.lstsq(terms, mean[partners])[0]
    gaps = np.abs(warped[:, None] - mean) ** 2
    gaps += gaps.T.copy()
    _, partners = linear_sum_assignment(gaps)
    if (partners[partners] != np.arange(len(mean))).any():
        return []
    return [(point, partner) for point, partner in enumerate(partners.tolist()) if point < partner]

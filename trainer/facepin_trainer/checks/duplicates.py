"""Finding images and shapes that occur more than once."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from facepin.geometry import Array
from facepin_trainer.datasets import Sample
from facepin_trainer.shapes import as_complex, centred, radius

_SIGNATURE_POINTS = 6
_SAME_SHAPE = 1e-3


def image_identities(samples: Sequence[Sample]) -> list[str]:
    """Returns a key for each sample's image. Files with identical bytes get the same key.

    Only files that have the same length as another are hashed.
    """
    lengths = {sample.image: sample.image.stat().st_size for sample in samples if sample.size}
    uses = Counter(lengths.values())
    digests = {
        image: hashlib.sha256(image.read_bytes()).hexdigest()
        for image, length in lengths.items()
        if uses[length] > 1
    }
    return [digests.get(sample.image, str(sample.image)) for sample in samples]


def equal_shape_pairs(points: Array) -> list[tuple[int, int]]:
    """Index pairs of (N, P, 2) shapes that differ only by mirroring, translation or scale."""
    shapes = centred(as_complex(points))
    sizes = np.maximum(radius(shapes), 1e-6)
    # A shape's signature is a subset of its points' sorted distances from the two axes. It changes
    # neither when the points are reordered nor when the shape is mirrored.
    step = 1 + shapes.shape[1] // (_SIGNATURE_POINTS + 1)
    parts = [
        np.sort(np.abs(axis))[:, ::step] / sizes[:, None] for axis in (shapes.real, shapes.imag)
    ]
    if shapes.shape[1] < _SIGNATURE_POINTS:
        # Shapes with so few points often match by chance, so their sizes must match as well.
        parts.append(sizes[:, None])
    signatures, first, copy_of = np.unique(
        np.nan_to_num(np.hstack(parts)), axis=0, return_index=True, return_inverse=True
    )
    gaps, nearest = KDTree(signatures).query(
        signatures, k=3, p=np.inf, distance_upper_bound=_SAME_SHAPE
    )
    rows, columns = np.nonzero(np.isfinite(gaps))
    pairs = [
        *enumerate(first[copy_of].tolist()),
        *zip(first[rows].tolist(), first[nearest[rows, columns]].tolist(), strict=True),
    ]
    return [(one, other) for one, other in pairs if one != other]

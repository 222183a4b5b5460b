"""Splits a data set for validation, keeping related samples on the same side.

Faces from one photo, and copies of one image, would otherwise make the validation error look low.
"""

import re
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from facepin.errors import OptionError
from facepin.geometry import Array
from facepin_trainer.checks.duplicates import equal_shape_pairs, image_identities
from facepin_trainer.datasets import Dataset

# What people and tools (Roboflow's "_jpg.rf.HASH" among them) add to the file name of a copy.
_COPY_MARKS = re.compile(
    r"^(?:mirror(?:ed)?|flip(?:ped)?|copy of)[-_ ]"
    r"|[-_ ]{1,3}(?:mirror(?:ed)?|[hv]?flip(?:ped)?|copy(?: \d+)?|aug_?\d*)(?![a-z])"
    r"| ?\(\d+\)$"
    r"|_(?:jpe?g|png)\.rf\.\w+$"
)
# 300-W and similar sets name the faces of one photo PHOTO_1, PHOTO_2 and so on.
_FACE_NUMBER = re.compile(r"_(?:\d|[1-9]\d)$")
# If more files than this share a prefix, they are a numbered series such as specimen_1 to
# specimen_90, and not the faces of one photo. The limit is lower for a prefix without a digit.
_MAX_FACES = 30
_MAX_FACES_WITHOUT_DIGIT = 6


def split(dataset: Dataset, fraction: float, seed: int) -> tuple[Array, Array]:
    """Returns the sorted indices of the training samples and of the validation samples.

    There are no validation samples if `fraction` is 0, or if all samples are related.
    """
    if not 0 <= fraction < 1:
        raise OptionError(f"the share to hold out must be from 0 to below 1, not {fraction}")
    group_of = groups(dataset)
    sizes = np.bincount(group_of)
    wanted = fraction * len(group_of)
    held: list[int] = []
    count = 0
    for group in np.random.default_rng(seed).permutation(len(sizes)).tolist():
        if count + sizes[group] / 2 <= wanted and len(held) < len(sizes) - 1:
            held.append(group)
            count += sizes[group]
    if not held and fraction > 0 and len(sizes) > 1:
        held = [int(sizes.argmin())]
    is_held = np.isin(group_of, held)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def groups(dataset: Dataset) -> Array:
    """Returns a group number for each sample. Faces of one photo, and its copies, share one."""
    images = image_identities(dataset.samples)
    stems = [sample.image.stem.casefold() for sample in dataset.samples]
    originals = [_COPY_MARKS.sub("", stem) for stem in stems]
    photos = [_FACE_NUMBER.sub("", stem) for stem in originals]
    max_group = max(2, len(set(images)) // 3)

    def is_small(members: list[int], limit: int) -> bool:
        return len({images[member] for member in members}) <= min(limit, max_group)

    related = list(_equal_keys(images))
    related += [members for members in _equal_keys(originals) if is_small(members, _MAX_FACES)]
    for members in _equal_keys(photos):
        is_numbered = re.search(r"\d", photos[members[0]])
        faces = len({originals[member] for member in members})
        limit = _MAX_FACES if is_numbered else _MAX_FACES_WITHOUT_DIGIT
        if faces <= limit and is_small(members, max_group):
            related.append(members)
    shapes = (dataset.all_points or dataset).shapes()
    same_shape = _components(equal_shape_pairs(shapes), len(images))
    related += [
        members for members in _equal_keys(same_shape.tolist()) if is_small(members, _MAX_FACES)
    ]
    links = [(members[0], member) for members in related for member in members[1:]]
    return _components(links, len(images))


def _equal_keys(keys: Iterable[Hashable]) -> Iterator[list[int]]:
    """Yields the indices of each key that occurs more than once."""
    members: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        members.setdefault(key, []).append(index)
    return (indices for indices in members.values() if len(indices) > 1)


def _components(links: list[tuple[int, int]], count: int) -> Array:
    ends = np.array(links, dtype=np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])

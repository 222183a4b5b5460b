"""Images that the trees should see more often than their number would have it."""

from collections.abc import Collection

import numpy as np

from facepin.derived import eye_openings
from facepin.errors import OptionError
from facepin.geometry import Array
from facepin_trainer.datasets import Dataset

EMPHASIS = 3.0
_SHUT = 0.16  # an eye aspect ratio


def emphasis_of(dataset: Dataset, names: Collection[str], shut_eyes: bool) -> Array:
    """A factor for each sample. `names` are file names of images that the user chose."""
    chosen = np.array([sample.image.name.casefold() in names for sample in dataset.samples])
    if names and not chosen.any():
        raise OptionError("none of the images to emphasise is in the training data")
    if shut_eyes and dataset.is_ibug68:
        # Few photos show shut eyes, and a model that rarely sees them never closes its lids.
        shapes = dataset.shapes()
        eyes = eye_openings(np.nan_to_num(shapes))
        is_whole = ~np.isnan(shapes).any(axis=(1, 2))
        chosen |= is_whole & (np.fmin(eyes.left, eyes.right) < _SHUT)
    return np.where(chosen, EMPHASIS, 1.0)

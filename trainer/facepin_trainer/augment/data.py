"""The data of one training run, and the sampling weights of its images."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from facepin.derived import eye_openings
from facepin.errors import OptionError
from facepin.geometry import Array, Floats, as_pairs, tight_box
from facepin.schemes import HasScheme, Scheme
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.augment.shape_space import learn_shape_space, mirrored
from facepin_trainer.datasets import Dataset

EMPHASIS = 3.0
"""The sampling weight of an emphasised image, where other images have 1."""
_SHUT_EYE_RATIO = 0.16  # An eye counts as shut below this eye aspect ratio.


@dataclass(frozen=True, eq=False)
class TrainingData(HasScheme):
    training: CropCache
    held_out: CropCache | None
    mirror_order: Array | None
    """For each point, the index of the point that it becomes in a mirror image."""
    scheme: Scheme | None
    background: CropCache | None = None
    """Crops without the object, to which a model that searches must give low scores."""

    @property
    def unseen(self) -> CropCache:
        """The held-out images, or the training images if none are held out."""
        return self.held_out or self.training

    def mean_shape(self) -> Floats:
        mean = learn_shape_space(self.training.shapes, self.mirror_order).filled.mean(axis=0)
        if self.mirror_order is not None:
            mean = (mean + mirrored(mean, self.mirror_order)) / 2
        return as_pairs(mean)

    def tight_box(self) -> tuple[float, float, float] | None:
        """For faces, the median x, y and side of the box around the points, in box units."""
        if not self.has_face_scheme:
            return None
        centres, sides = tight_box(self.training.shapes)
        x, y, side = np.nanmedian([centres.real, centres.imag, sides], axis=1).tolist()
        return x, y, side


def emphasis_of(dataset: Dataset, names: Collection[str], shut_eyes: bool) -> Array:
    """Sampling weights that emphasise the image files in `names` and, optionally, shut eyes."""
    chosen = np.array([sample.image.name.casefold() in names for sample in dataset.samples])
    if names and not chosen.any():
        raise OptionError("none of the images to emphasise is in the training data")
    if shut_eyes and dataset.is_ibug68:
        # Few photos show shut eyes, and a model that rarely sees them never closes its lids.
        shapes = dataset.shapes()
        eyes = eye_openings(np.nan_to_num(shapes))
        is_whole = ~np.isnan(shapes).any(axis=(1, 2))
        chosen |= is_whole & (np.fmin(eyes.left, eyes.right) < _SHUT_EYE_RATIO)
    return np.where(chosen, EMPHASIS, 1.0)

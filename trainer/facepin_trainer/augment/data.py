"""The data of one training run."""

from dataclasses import dataclass

import numpy as np

from facepin.geometry import Array, Floats, as_pairs
from facepin.schemes import HasScheme, Scheme
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.augment.shape_space import learn_shape_space, mirrored


@dataclass(frozen=True, eq=False)
class TrainingData(HasScheme):
    training: CropCache
    held_out: CropCache | None
    mirror_order: Array | None
    """For each point, the one that takes its place in a mirror image."""
    scheme: Scheme | None
    background: CropCache | None = None
    """Places without the object, which a model that searches must score low."""

    @property
    def unseen(self) -> CropCache:
        """The held-out images or, failing those, the next best."""
        return self.held_out or self.training

    def mean_shape(self) -> Floats:
        mean = learn_shape_space(self.training.shapes, self.mirror_order).filled.mean(axis=0)
        if self.mirror_order is not None:
            mean = (mean + mirrored(mean, self.mirror_order)) / 2
        return as_pairs(mean)

    def tight_box(self) -> tuple[float, float, float] | None:
        """For faces, the usual centre and side of the box around their points, in box units."""
        if not self.has_face_scheme:
            return None
        points = as_pairs(self.training.shapes)
        low, high = np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)
        x, y = np.nanmedian((low + high) / 2, axis=0).tolist()
        return x, y, float(np.nanmedian(np.sqrt((high - low).prod(axis=1))))

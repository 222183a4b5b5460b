"""The array types that signatures use, and the check of a caller's image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from facepin.errors import ImageError

Array = NDArray[Any]
Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]


def checked_image(image: Pixels) -> Pixels:
    """A view with a channel axis."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
        kind = getattr(image, "dtype", type(image).__name__)
        raise ImageError(f"the image must be a NumPy array of uint8, not {kind}")
    view = image[:, :, None] if image.ndim == 2 else image
    if view.ndim != 3 or view.shape[2] not in (1, 3, 4) or not 0 < max(view.shape) < 2**24:
        raise ImageError(f"the image must be HxW grey or HxWx3 RGB, not {image.shape}")
    if not view.size:
        raise ImageError(f"the image has no pixels: its shape is {image.shape}")
    return view

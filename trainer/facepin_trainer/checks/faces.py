"""Deciding whether a data set's objects are human faces, whatever their points."""

import numpy as np

from facepin.detection import Detector
from facepin.imaging import read_image
from facepin_trainer.datasets import Dataset, Sample

_MOST_SAMPLES = 20
# An object's size, relative to that of a detected face around its centre. These limits rule out a
# part of a face, such as an eye, and a whole person. Points alone may span less than a box does:
# two pupils span about a third of a face's height.
_LEAST_BOX, _LEAST_POINTS, _LARGEST = 0.5, 0.25, 2.0


def is_detected_as_faces(dataset: Dataset) -> bool:
    """Whether the face detector finds at least half of an evenly spaced sample of the objects."""
    samples = dataset.samples[:: 1 + (len(dataset.samples) - 1) // _MOST_SAMPLES]
    detector = Detector(commercial_only=False)
    return 2 * sum(_is_detected(sample, detector) for sample in samples) >= len(samples)


def _is_detected(sample: Sample, detector: Detector) -> bool:
    faces = detector.detect(read_image(sample.image).pixels).boxes
    low, high = np.reshape(sample.box_or_bounds(), (2, 2))
    centre = (low + high) / 2
    is_within = ((faces[:, :2] <= centre) & (centre <= faces[:, 2:])).all(axis=1)
    sizes = (high - low).max() / (faces[:, 2:] - faces[:, :2]).max(axis=1)
    least = _LEAST_BOX if sample.box else _LEAST_POINTS
    return bool((is_within & (least <= sizes) & (sizes <= _LARGEST)).any())

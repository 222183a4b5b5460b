"""Reading labelled images from any of the supported annotation formats."""

from facepin_trainer.datasets.dataset import (
    Box,
    Dataset,
    DatasetError,
    Finding,
    ReadOptions,
    Sample,
)
from facepin_trainer.datasets.load import read_dataset

__all__ = ["Box", "Dataset", "DatasetError", "Finding", "ReadOptions", "Sample", "read_dataset"]

"""Finding mistakes in labelled data before it is used for training."""

"""Inference. It knows nothing of files, HTTP or how a model was trained."""

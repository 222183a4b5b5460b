"""Trains a landmark model from labelled images. `run.train` is the entry point."""

"""Aligning many files: on the cores of this machine, or on a Ray cluster."""

"""The parts of features.py. Each `measure` yields (what, figure) as text."""

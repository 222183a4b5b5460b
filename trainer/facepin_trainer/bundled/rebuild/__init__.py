"""Rebuilds the bundled models from their sources. `steps.py` lists what is made, and how."""

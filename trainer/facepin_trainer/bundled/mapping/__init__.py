"""Fits the mapping from MediaPipe's mesh to the 68 points (labelling/mapping.json)."""

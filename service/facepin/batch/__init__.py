"""Aligns many images or a video's frames, locally or on Ray, and writes the results to files."""

"""Models: their arrays, their card and their file."""

"""The steps from an image and options to a result. Every interface runs this same code."""

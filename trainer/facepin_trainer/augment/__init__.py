"""Turns labelled images into training samples: cached crops, then augmented views of them."""

"""Labelling photos with the 68-point scheme, by way of MediaPipe's face mesh."""

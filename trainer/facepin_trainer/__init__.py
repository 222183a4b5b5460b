"""Trains, evaluates and imports facepin models."""

"""Measuring a model's error against labels, and reporting it."""

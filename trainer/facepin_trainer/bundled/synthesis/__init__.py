"""Synthetic faces from labelled photos: turned to profile, blinking and covered."""

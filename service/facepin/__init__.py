"""Fast facial landmarks."""

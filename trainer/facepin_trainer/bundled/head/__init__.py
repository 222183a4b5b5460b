"""Training the regressor that finds a head's pose and depth from its 68 landmarks."""

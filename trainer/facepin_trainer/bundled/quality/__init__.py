"""Training the regressor that estimates a face's focus, noise and light from its pixels."""

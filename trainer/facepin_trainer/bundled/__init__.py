"""Code that only makes the bundled models. Training on your own data uses none of it."""

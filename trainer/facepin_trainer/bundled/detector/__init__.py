"""Training the face detector. `run` is the way in; only `networks` imports PyTorch."""

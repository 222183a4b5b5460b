"""Training networks with PyTorch, and the start network in particular."""

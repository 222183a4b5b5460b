"""Fitting mesh.safetensors, which holds the weights of the mesh, the gaze and the blendshapes."""

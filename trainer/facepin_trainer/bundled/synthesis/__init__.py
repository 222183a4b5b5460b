"""Makes synthetic training faces from labelled photos, by adding yaw, blinks and occlusion."""

"""File handling that needs no image or model: paths, CSV tables and safe writing."""

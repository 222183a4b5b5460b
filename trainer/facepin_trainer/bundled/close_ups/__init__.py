"""The close-up networks for the eyes and the mouth, their teachers, and the final score."""

"""The service's route handlers. `facepin.http.app` gives each its path."""

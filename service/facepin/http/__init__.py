"""The HTTP service. Nothing outside this package knows of FastAPI or status codes."""

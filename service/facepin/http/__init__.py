"""The HTTP service. Only this package uses FastAPI or deals in HTTP status codes."""

"""The parts of benchmarks/http_service.py."""

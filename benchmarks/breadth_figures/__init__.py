"""The parts of benchmarks/breadth.py."""

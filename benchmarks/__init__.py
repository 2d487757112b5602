"""Measurements of speed, memory and coverage. Run each from the repository root: python -m benchmarks.NAME."""

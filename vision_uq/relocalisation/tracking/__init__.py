"""Fusing a camera's poses over time."""

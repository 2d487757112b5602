"""Gradient descent, with its feature cache, checkpoints and logs."""

"""Pose networks, their loss, and the estimator that samples them."""

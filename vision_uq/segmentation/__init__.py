"""Semantic segmentation with per-pixel uncertainty."""

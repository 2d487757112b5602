"""Scoring a segmenter on labelled frames."""

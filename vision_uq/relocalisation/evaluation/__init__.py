"""Scoring a relocaliser on frames with known poses, and the report of that."""

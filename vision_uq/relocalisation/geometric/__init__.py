"""Relocalisation by matching keypoints to a triangulated map, where a sample drops evidence."""

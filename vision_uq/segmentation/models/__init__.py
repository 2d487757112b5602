"""Segmentation networks. `head` gives logits (B, C, h, w), which may be coarser than the input."""

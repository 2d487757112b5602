"""Overlays and colour scales, with NumPy and OpenCV. Every picture is RGB uint8 (H, W, 3)."""

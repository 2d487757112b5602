"""The segmentation report."""

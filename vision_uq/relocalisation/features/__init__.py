"""Finding keypoints in a photo, and matching them between photos."""

"""Poses, cameras and rotation statistics. A pose is camera-to-world, in OpenCV axes: x right, y down, z forward."""

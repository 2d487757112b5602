"""The map as a PLY file, which MeshLab, CloudCompare and Open3D show."""

from pathlib import Path

import numpy as np

from vision_uq.relocalisation.estimator import PoseEstimator
from vision_uq.runtime.files import write_bytes

POINT_COLOUR = (150, 150, 150)
CAMERA_COLOUR = (220, 40, 40)
# As a share of the scene's size.
PYRAMID_DEPTH = 0.03
_VERTEX = np.dtype([("place", "<f8", 3), ("colour", "u1", 3)])
_HEADER = """\
ply
format binary_little_endian 1.0
element vertex {}
property double x
property double y
property double z
property uchar red
property uchar green
property uchar blue
element edge {}
property int vertex1
property int vertex2
end_header
"""
_PYRAMID_EDGES = np.array([(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)])


def write_ply(path: Path, estimator: PoseEstimator) -> None:
    """The points of the estimator's map, and for each of its views the camera's centre and the photo's corners."""
    camera = estimator.camera
    assert camera is not None, "a map is made with intrinsics"
    points = estimator.map_points()
    poses = estimator.references.poses.numpy()
    depth = PYRAMID_DEPTH * (estimator.scene_size or 1)
    corners = camera.rays(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (camera.width, camera.height) - 0.5)
    corners = corners.clip(-2, 2)  # a fisheye's may point sideways
    pyramid = np.r_[np.zeros((1, 3)), depth * np.c_[corners, np.ones(4)]]
    cameras = (pyramid @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]).reshape(-1, 3)
    vertices = np.zeros(len(points) + len(cameras), _VERTEX)
    vertices["place"] = np.r_[points, cameras]
    vertices["colour"] = np.repeat([POINT_COLOUR, CAMERA_COLOUR], [len(points), len(cameras)], axis=0)
    edges = (len(points) + len(pyramid) * np.arange(len(poses))[:, None, None] + _PYRAMID_EDGES).astype("<i4")
    write_bytes(path, _HEADER.format(len(vertices), edges.size // 2).encode() + vertices.tobytes() + edges.tobytes())

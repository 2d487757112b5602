"""One reconstruction as plain arrays: its poses, its points, and where each photo sees them."""

from dataclasses import dataclass

import numpy as np

from vision_uq.geometry.cameras import Camera


@dataclass(frozen=True, eq=False)
class Bundle:
    """N views, P points and M observations, in a frame and a scale of their own.

    Attributes:
        photos: (N,), each view's index among the photos that were to be placed, in ascending order.
        poses: (N, 4, 4), camera-to-world.
        cameras: Each view's camera, at the size at which its keypoints were found.
        points: (P, 3).
        view_of: (M,), the view that made each observation.
        point_of: (M,), the point that it saw.
        rays: (M, 2), where it saw that point, on its plane z = 1.
    """

    photos: np.ndarray
    poses: np.ndarray
    cameras: list[Camera]
    points: np.ndarray
    view_of: np.ndarray
    point_of: np.ndarray
    rays: np.ndarray

    @property
    def centres(self) -> np.ndarray:
        return self.poses[:, :3, 3]

    @property
    def arms(self) -> np.ndarray:
        """From the camera to the point of each observation, (M, 3) in world axes."""
        return self.points[self.point_of] - self.centres[self.view_of]

    def parallax(self) -> float:
        """The median, over some points, of the widest angle in degrees between the rays that see each."""
        arms = self.arms
        directions = arms / np.linalg.norm(arms, axis=1, keepdims=True)
        some = (directions[self.point_of == x] for x in range(0, len(self.points), 1 + len(self.points) // 500))
        cosines = [(own @ own.T).min() for own in some]
        return float(np.degrees(np.arccos(np.median(cosines).clip(-1, 1)))) if cosines else 0.0

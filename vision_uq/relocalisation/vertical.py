"""Which way is up in a model's world frame."""

import numpy as np

from vision_uq.geometry.ground import up_direction
from vision_uq.relocalisation.relocaliser import Relocaliser

Z = np.array([0.0, 0.0, 1.0])
# A direction is taken for another, and a camera for level, within this many degrees.
ALIGNED_DEGREES = 10
# Cameras look down if the z of their mean direction is under minus this.
LOOKING_DOWN = 0.8
# A flight is level if its heights vary by less than this share of its extent.
FLAT = 0.2


def world_up(model: Relocaliser, cameras: np.ndarray, by_odometry: np.ndarray | None = None) -> np.ndarray:
    """The unit direction (3,) that the model's file states, or else that which its training views suggest.

    Args:
        model: Any relocaliser.
        cameras: Camera-to-world poses (N, 4, 4), for a model that has no training views.
        by_odometry: Where a robot's odometry has up. It may confirm z. It never gives another direction, since the
            frame of one map must be the same for every drive.
    """
    if model.description.up:
        return np.array(model.description.up)
    if by_odometry is not None and by_odometry @ Z > np.cos(np.radians(ALIGNED_DEGREES)):
        return Z
    views = model.estimator.references.poses.numpy()
    views = views if len(views) else cameras
    extents = np.ptp(views[:, :3, 3], axis=0)
    if views[:, 2, 2].mean() < -LOOKING_DOWN and extents[2] < FLAT * extents[:2].min():
        return Z  # as from a drone
    up = up_direction(views)
    axis = np.sign(up) * (np.arange(3) == np.abs(up).argmax())
    # A camera that is pitched down misleads the estimate, but its x stays level.
    roll = np.sqrt(np.mean((views[:, :3, 0] @ axis) ** 2))
    return axis if roll < np.sin(np.radians(ALIGNED_DEGREES)) else up

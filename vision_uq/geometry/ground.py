"""Which way is up in a world frame, and the plane in which to draw a trajectory."""

import numpy as np

# The unit direction of each axis, by the name that a user gives it.
DIRECTIONS = {
    "x": (1.0, 0.0, 0.0),
    "y": (0.0, 1.0, 0.0),
    "z": (0.0, 0.0, 1.0),
    "-x": (-1.0, 0.0, 0.0),
    "-y": (0.0, -1.0, 0.0),
    "-z": (0.0, 0.0, -1.0),
}


def up_direction(poses: np.ndarray) -> np.ndarray:
    """The unit world direction (3,) that was up for cameras with these poses (N, 4, 4).

    Formats differ on which way is up, but people hold cameras level: up is square to every camera's x axis, and
    where that leaves a choice, opposite to their mean y axis.
    """
    right = poses[:, :3, 0]
    mean_up = -poses[:, :3, 1].mean(axis=0)
    if np.linalg.norm(mean_up) < 1e-6:
        mean_up = np.array([0.0, 0.0, 1.0])
    up = np.linalg.solve(right.T @ right / len(poses) + 0.02 * np.eye(3), mean_up)
    return up / np.linalg.norm(up)


def axes_from_above(up: np.ndarray) -> tuple[int, int]:
    """The world axes that point right and up on a plan, which is seen from the axis nearest to `up` (3,)."""
    vertical = int(np.abs(up).argmax())
    first, second = (vertical + 1) % 3, (vertical + 2) % 3
    return (first, second) if up[vertical] > 0 else (second, first)


def ground_plane(poses: np.ndarray) -> np.ndarray:
    """Two orthonormal world directions (2, 3), right and up on a map seen from above, from poses (N, 4, 4).

    The map's long side follows the path.
    """
    up = up_direction(poses)
    level = np.linalg.svd(up[None])[2][1:]
    centres = (poses[:, :3, 3] - poses[:, :3, 3].mean(axis=0)) @ level.T
    along = np.linalg.eigh(centres.T @ centres)[1][:, -1] @ level
    along *= np.sign(along[np.abs(along).argmax()])
    return np.stack([along, np.cross(up, along)])

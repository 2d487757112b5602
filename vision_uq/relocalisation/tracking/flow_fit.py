"""A frame's pose from a keyframe's points, by robust least squares."""

from dataclasses import dataclass

import numpy as np

from vision_uq.geometry.rigid import moved

STEPS = 3
# A point agrees with a pose that it misses by less than this many pixels.
INLIER_PIXELS = 1.5
# At this parallax, in radians, the error of a point's depth moves it by as much as the flow errs.
DOUBTFUL_PARALLAX = 0.04
# However well the points agree, no fit is taken to be better than if each erred by this many pixels.
LEAST_PIXELS = 0.1
# How far the lens may have changed since the keyframe: its zoom, principal point, squeeze, shear and distortion.
LENS_STD = 0.1


@dataclass(frozen=True, eq=False)
class FlowFit:
    """A frame's pose, as fitted to a keyframe's points.

    Attributes:
        pose: Camera-to-world (4, 4).
        covariance: (6, 6), what the flow adds to the keyframe's.
        lens_offset: (6,), how far the pose moves when the lens is fitted too. The covariance includes it.
        agrees: (N,), which points fit the pose.
        depths: (N,), those of all points in that camera.
    """

    pose: np.ndarray
    covariance: np.ndarray
    lens_offset: np.ndarray
    agrees: np.ndarray
    depths: np.ndarray


def fit_pose(points: np.ndarray, rays: np.ndarray, focal: float, start: np.ndarray, origin: np.ndarray) -> FlowFit:
    """Fit a pose to world points (N, 3) and the rays (N, 2) on which they are seen.

    Args:
        points: They were measured from a keyframe.
        rays: On the plane z = 1.
        focal: In pixels.
        start: The pose (4, 4) to begin at.
        origin: The keyframe's centre (3,).
    """
    pose = start
    for _ in range(STEPS):
        residuals, jacobians, depths = _linearised(pose, points, rays, origin)
        misses = focal * np.linalg.norm(residuals, axis=1)
        # Cauchy's weights. Their scale begins wide, since all points miss while the pose is far off.
        weights = 1 / (1 + (misses / max(float(np.median(misses)), INLIER_PIXELS / 3)) ** 2)
        rows = jacobians.reshape(2 * len(points), -1)
        weighted = rows.T * weights.repeat(2)
        information = weighted @ rows
        gradient = weighted @ residuals.ravel()
        step = np.linalg.solve(information[:6, :6], gradient[:6])
        pose = moved(pose, step)
    variance = (max(float(np.median(misses)), LEAST_PIXELS) / focal) ** 2
    covariance = variance * np.linalg.inv(information[:6, :6])

    # A zoom looks much like a move ahead, and a shifted picture like a turn. So the pose may be as far off as it
    # moves when the lens is fitted too.
    information[6:, 6:] += variance / LENS_STD**2 * np.eye(len(information) - 6)
    lens_offset = np.linalg.solve(information, gradient)[:6] - step
    covariance += np.outer(lens_offset, lens_offset)
    return FlowFit(pose, covariance, lens_offset, misses < INLIER_PIXELS, depths)


def _linearised(
    pose: np.ndarray, points: np.ndarray, rays: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residuals (N, 2), their derivatives (N, 2, 12) by the pose's offset and then the lens, and the depths."""
    rotation = pose[:3, :3]
    in_camera = (points - pose[:3, 3]) @ rotation
    depths = np.abs(in_camera[:, 2]).clip(min=1e-9)
    seen = in_camera[:, :2] / depths[:, None]
    x, y = seen.T
    bend = x * x + y * y
    near = 1 / depths
    zero = np.zeros_like(x)
    one = np.ones_like(x)
    # By a shift and a turn along the camera's own axes, and then by each way in which the lens may have changed.
    of_x = [-near, zero, x * near, x * y, -1 - x * x, y, x, one, zero, x, y, x * bend]
    of_y = [zero, -near, y * near, 1 + y * y, -x * y, -x, y, zero, one, -y, zero, y * bend]
    jacobians = np.array([of_x, of_y]).transpose(2, 0, 1)
    jacobians[:, :, :3] = jacobians[:, :, :3] @ rotation.T
    jacobians[:, :, 3:6] = jacobians[:, :, 3:6] @ rotation.T
    whitening = _whitening(jacobians[:, :, :3] @ (pose[:3, 3] - origin))
    return (whitening @ (rays - seen)[:, :, None])[:, :, 0], whitening @ jacobians, depths


def _whitening(parallax: np.ndarray) -> np.ndarray:
    """(N, 2, 2). A wrong depth moves a point along its parallax (N, 2), so a miss that way counts for less."""
    spread = parallax / DOUBTFUL_PARALLAX
    root = np.sqrt(1 + np.square(spread).sum(axis=1))
    return np.eye(2) - spread[:, :, None] * spread[:, None] / (root * (1 + root))[:, None, None]

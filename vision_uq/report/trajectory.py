"""The trajectory from above, with covariance ellipses."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Ellipse
from scipy import stats

from vision_uq.relocalisation.calibration import ELLIPSOID_LEVEL
from vision_uq.relocalisation.record import PoseRecord
from vision_uq.report.page import Picture, new_plot
from vision_uq.report.pose_plots import TRUSTED, UNTRUSTED

MOST_ELLIPSES = 20


def ground_plane(poses: np.ndarray) -> np.ndarray:
    """Two orthonormal world directions (2, 3), right and up on a map seen from above, from poses (N, 4, 4).

    Formats differ on which way is up, but people hold cameras level: up is square to every camera's x axis, and
    where that leaves a choice, opposite to their mean y axis. The map's long side follows the path.
    """
    right, mean_up = poses[:, :3, 0], -poses[:, :3, 1].mean(axis=0)
    if np.linalg.norm(mean_up) < 1e-6:
        mean_up = np.array([0.0, 0.0, 1.0])
    up = np.linalg.solve(right.T @ right / len(poses) + 0.02 * np.eye(3), mean_up)
    level = np.linalg.svd(up[None])[2][1:]
    centres = (poses[:, :3, 3] - poses[:, :3, 3].mean(axis=0)) @ level.T
    along = np.linalg.eigh(centres.T @ centres)[1][:, -1] @ level
    along *= np.sign(along[np.abs(along).argmax()])
    return np.stack([along, np.cross(up / np.linalg.norm(up), along)])


def covariance_ellipse(centre: np.ndarray, covariance: np.ndarray, level: float) -> Ellipse:
    """The ellipse that holds the share `level` of a Gaussian with this centre (2,) and covariance (2, 2)."""
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(stats.chi2.ppf(level, 2) * variances.clip(min=0))
    return Ellipse((centre[0], centre[1]), width, height, angle=np.degrees(np.arctan2(*directions[::-1, 0])))


def trajectory_plot(record: PoseRecord, training_poses: np.ndarray) -> Picture:
    plane, origin = ground_plane(training_poses), training_poses[:, :3, 3].mean(axis=0)
    training, truth, estimate = (
        (poses[:, :3, 3] - origin) @ plane.T
        for poses in (training_poses, record.truth, record.column("camera_to_world"))
    )
    localised, trusted = record.column("localised"), record.column("trusted")
    figure = new_plot(height=6)
    axes = figure.axes[0]
    axes.plot(*training.T, ".", markersize=4, color="0.78", label="training views")
    axes.plot(*truth.T, ".", markersize=4, color="black", label="truth")
    axes.add_collection(
        LineCollection(list(np.stack([truth, estimate], axis=1)[localised]), colors="0.5", linewidths=0.4)
    )
    axes.plot(*estimate[trusted].T, ".", markersize=5, color=TRUSTED, label="estimate")
    axes.plot(*estimate[localised & ~trusted].T, ".", markersize=5, color=UNTRUSTED, label="estimate, not trusted")
    if not localised.all():
        axes.plot(*truth[~localised].T, "x", color=UNTRUSTED, label="not localised")

    found = np.flatnonzero(localised)
    for index in found[np.linspace(0, len(found) - 1, min(len(found), MOST_ELLIPSES)).astype(int)]:
        covariance = plane @ record.results[index].position_covariance @ plane.T
        ellipse = covariance_ellipse(estimate[index], covariance, ELLIPSOID_LEVEL)
        ellipse.set(fill=False, color=TRUSTED if trusted[index] else UNTRUSTED, alpha=0.55, linewidth=0.8)
        axes.add_artist(ellipse)  # not add_patch, or one wide ellipse would set the limits
    axes.set(xlabel=f"{record.units} from the mean training position", ylabel=record.units)
    axes.margins(0.08)
    axes.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside upper center", ncols=5, frameon=False, markerscale=2)
    caption = f"From above. Lines join estimates to the truth. Some frames show their {ELLIPSOID_LEVEL:.0%} ellipse."
    return Picture.of_plot(figure, caption)

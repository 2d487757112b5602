"""The trajectory from above, with covariance ellipses."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Ellipse
from scipy import stats

from vision_uq.geometry.ground import ground_plane
from vision_uq.relocalisation.calibration import ELLIPSOID_LEVEL
from vision_uq.relocalisation.record import PoseRecord
from vision_uq.relocalisation.report.plots import TRUSTED, UNTRUSTED
from vision_uq.report.page import Picture, new_plot

MOST_ELLIPSES = 20


def covariance_ellipse(centre: np.ndarray, covariance: np.ndarray, level: float) -> Ellipse:
    """The ellipse that holds the share `level` of a Gaussian with this centre (2,) and covariance (2, 2)."""
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(stats.chi2.ppf(level, 2) * variances.clip(min=0))
    return Ellipse((centre[0], centre[1]), width, height, angle=np.degrees(np.arctan2(*directions[::-1, 0])))


def trajectory_plot(record: PoseRecord, training_poses: np.ndarray) -> Picture:
    """A wrapped network may have no training poses, and the truth then sets the plane."""
    scene = training_poses if len(training_poses) else record.truth
    plane, origin = ground_plane(scene), scene[:, :3, 3].mean(axis=0)
    training, truth, estimate = (
        (poses[:, :3, 3] - origin) @ plane.T
        for poses in (training_poses, record.truth, record.column("camera_to_world"))
    )
    localised, trusted = record.column("localised"), record.column("trusted")
    figure = new_plot(height=6)
    axes = figure.axes[0]
    axes.plot(*training.T, ".", markersize=4, color="0.78", label="training views" if len(training) else None)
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
    axes.set(xlabel=f"{record.units} from the middle of the scene", ylabel=record.units)
    axes.margins(0.08)
    axes.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside upper center", ncols=5, frameon=False, markerscale=2)
    caption = f"From above. Lines join estimates to the truth. Some frames show their {ELLIPSOID_LEVEL:.0%} ellipse."
    return Picture.of_plot(figure, caption)

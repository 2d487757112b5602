"""The trajectory from above, with covariance ellipses."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from scipy import stats

from vision_uq.geometry.ground import axes_from_above
from vision_uq.relocalisation.evaluation.plots import TRUSTED, UNTRUSTED
from vision_uq.relocalisation.evaluation.record import PoseRecord
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.uncertainty.calibration import ELLIPSOID_LEVEL
from vision_uq.relocalisation.vertical import world_up
from vision_uq.report.page import Picture, new_plot

MOST_ELLIPSES = 30
MOST_POINTS = 20_000


def covariance_ellipse(centre: np.ndarray, covariance: np.ndarray, level: float) -> Ellipse:
    """The ellipse that holds the share `level` of a Gaussian with this centre (2,) and covariance (2, 2)."""
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(stats.chi2.ppf(level, 2) * variances.clip(min=0))
    return Ellipse((centre[0], centre[1]), width, height, angle=np.degrees(np.arctan2(*directions[::-1, 0])))


class _FromAbove:
    """A figure of the model's map and training views, along the two of its world axes that are most level.

    Where the model has no views, `poses` give the figure's shape.
    """

    def __init__(self, model: Relocaliser, poses: np.ndarray, up: np.ndarray) -> None:
        training = model.estimator.references.poses.numpy()
        scene = training if len(training) else poses
        across, along = axes_from_above(up)
        self.plane = np.eye(3)[[across, along]]
        length, width = np.ptp(self.flat(scene[:, :3, 3]), axis=0)
        points = model.estimator.map_points(MOST_POINTS)
        self.figure = new_plot(height=6 if len(points) else float(np.clip(1.3 + 9 * width / max(length, 1e-9), 3, 6)))
        self.axes = self.figure.axes[0]
        if len(points):
            # The farthest would leave no room for the path.
            distances = np.linalg.norm(points - scene[:, :3, 3].mean(axis=0), axis=1)
            self.dots(points[distances <= np.quantile(distances, 0.8)], "#d9cdb4", "map", size=1.5)
        self.dots(training[:, :3, 3], "0.72", "training views")
        self.axes.set(xlabel=f"{'xyz'[across]} ({model.units})", ylabel=f"{'xyz'[along]} ({model.units})")
        self.axes.ticklabel_format(useOffset=False, style="plain")
        self.axes.margins(0.05)
        self.axes.set_aspect("equal", adjustable="datalim")

    def flat(self, points: np.ndarray) -> np.ndarray:
        return points @ self.plane.T

    def dots(self, points: np.ndarray, colour: str, label: str, size: float = 4, marker: str = ".") -> None:
        if len(points):
            self.axes.plot(*self.flat(points).T, marker, markersize=size, color=colour, label=label)

    def estimates(self, positions: np.ndarray, covariances: np.ndarray, trusted: np.ndarray) -> Figure:
        """With ellipses around some, and the legend."""
        self.dots(positions[trusted], TRUSTED, "trusted", size=5)
        self.dots(positions[~trusted], UNTRUSTED, "not trusted", size=5)
        for index in np.linspace(0, len(positions) - 1, min(len(positions), MOST_ELLIPSES)).astype(int):
            covariance = self.plane @ covariances[index, :3, :3] @ self.plane.T
            ellipse = covariance_ellipse(self.flat(positions[index]), covariance, ELLIPSOID_LEVEL)
            ellipse.set(fill=False, color=TRUSTED if trusted[index] else UNTRUSTED, alpha=0.6, linewidth=0.8, zorder=3)
            self.axes.add_artist(ellipse)  # not add_patch, or one wide ellipse would set the limits
        self.figure.legend(loc="outside upper center", ncols=6, frameon=False, markerscale=2)
        return self.figure


def path_figure(
    model: Relocaliser, poses: np.ndarray, covariances: np.ndarray, trusted: np.ndarray, up: np.ndarray, joined: bool
) -> Figure:
    """Poses (N, 4, 4) with their covariances (N, 6, 6), `joined` by a line if they are a track."""
    view = _FromAbove(model, poses, up)
    if joined:
        view.axes.plot(*view.flat(poses[:, :3, 3]).T, color="0.3", linewidth=0.6)
    view.axes.set_title(
        f"{'A tracked path' if joined else 'Poses'} from above, with some {ELLIPSOID_LEVEL:.0%} ellipses", fontsize=10
    )
    return view.estimates(poses[:, :3, 3], covariances, trusted)


def trajectory_plot(record: PoseRecord, model: Relocaliser) -> Picture:
    view = _FromAbove(model, record.truth, world_up(model, record.truth))
    truth = record.truth[:, :3, 3]
    found = record.column("localised")
    positions, covariances, trusted = (record.column(name)[found] for name in ("position", "covariance", "trusted"))
    view.dots(truth, "black", "truth")
    view.dots(truth[~found], UNTRUSTED, "not localised", size=6, marker="x")
    lines = np.stack([view.flat(truth[found]), view.flat(positions)], axis=1)
    view.axes.add_collection(LineCollection(list(lines), colors="0.5", linewidths=0.4))
    caption = f"From above. Lines join estimates to the truth. Some frames show their {ELLIPSOID_LEVEL:.0%} ellipse."
    return Picture.of_plot(view.estimates(positions, covariances, trusted), caption)

"""How the geometric model builds its map and solves for a pose."""

from dataclasses import dataclass

from vision_uq.runtime.errors import ConfigError


@dataclass
class GeometryOptions:
    # How keypoints are found: sift, aliked, or another name from `features/registry.py`.
    extractor: str = "sift"
    # How keypoints are matched: a name from `features/registry.py`. The default suits the extractor.
    matcher: str | None = None
    # Keypoints are found on the photo scaled down to this short side. Thresholds are in pixels of that size.
    short_side: int = 480
    # About this many keypoints are sought in each photo.
    keypoints: int = 1500
    # Each training view is triangulated against this many others.
    partners: int = 14
    # How far a match may miss what the training poses predict. It must allow for their own errors.
    mapping_pixels: float = 12.0
    # A photo is matched against this many training views.
    views: int = 12
    # A match agrees with a pose if it is reprojected within this many pixels.
    inlier_pixels: float = 8.0
    # A pose with fewer keypoints in agreement is a failure.
    least_inliers: int = 12
    # The share of the matched training views that a sample leaves out.
    view_dropout: float = 0.5
    # The share of the photo's regions that a sample leaves out.
    region_dropout: float = 0.5
    # Polish the pose by robust least squares, and refit that in each sample. Otherwise each sample runs RANSAC anew.
    refit: bool = True
    # With `refit`, a match counts for more the nearer its view is, since the error of its depth then matters less.
    favour_near_views: bool = True
    # A view is dropped if it matches one that is kept, within this change of viewpoint: the baseline over the depth,
    # and the turn in radians. 0 keeps every view.
    view_spacing: float = 0.02
    # The most points that the map keeps, shared evenly between its views. With SIFT, each takes 142 bytes.
    most_points: int | None = None
    # A view's share is at least this, so that the map of a large place grows past `most_points` and stays usable.
    least_view_points: int = 0

    def __post_init__(self) -> None:
        for name in ("short_side", "keypoints", "partners", "mapping_pixels", "views", "inlier_pixels"):
            if not getattr(self, name) > 0:
                raise ConfigError(f"model.{name} must be positive, not {getattr(self, name)}.")
        if self.most_points is not None and self.most_points < 1000:
            raise ConfigError(f"model.most_points must be at least 1000, not {self.most_points}.")
        if self.least_view_points < 0:
            raise ConfigError(f"model.least_view_points cannot be negative, as {self.least_view_points} is.")
        if not 0 <= self.view_spacing <= 1:
            raise ConfigError(f"model.view_spacing must be from 0 to 1, not {self.view_spacing}.")
        if self.least_inliers < 6 or not (0 <= self.view_dropout < 1 and 0 <= self.region_dropout < 1):
            raise ConfigError("model.least_inliers must be at least 6, and the dropout rates at least 0 and under 1.")

    def points_per_view(self, views: int) -> int | None:
        """Each view's share of `most_points`, in a map that keeps so many views."""
        return self.most_points and max(self.most_points // max(views, 1), self.least_view_points)

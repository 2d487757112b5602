"""The results of a relocaliser on frames with known poses, and the figures that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from vision_uq.core.correlation import pearson, spearman
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.evaluation.metrics import PoseErrors, interval_over_runs
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.uncertainty.calibration import POSITION, ROTATION
from vision_uq.relocalisation.uncertainty.trust import DEFAULT_DEGREES, DEFAULT_METRES

PARTS = {"position": POSITION, "rotation": ROTATION}


@dataclass(frozen=True, eq=False)
class PoseRecord:
    """`truth` (N, 4, 4) is camera-to-world, and `runs` (N,) names each frame's video."""

    results: Sequence[Localisation]
    truth: np.ndarray
    runs: np.ndarray
    units: str
    # Good poses are within it.
    tolerance: tuple[float, float] = (DEFAULT_METRES, DEFAULT_DEGREES)

    def column(self, field: str) -> np.ndarray:
        """One field of every result, (N, ...)."""
        return np.array([getattr(result, field) for result in self.results])

    @cached_property
    def errors(self) -> PoseErrors:
        return PoseErrors.between(self.column("camera_to_world"), self.truth, self.column("localised"))

    def error(self, part: str) -> np.ndarray:
        """(N,), of `position` in the data's units or of `rotation` in degrees."""
        return self.errors.position if part == "position" else self.errors.rotation

    def trace(self, part: str, field: str = "covariance") -> np.ndarray:
        """(N,), of that block of the `covariance` or the `raw_covariance`, in the error's units squared."""
        traces = np.trace(self.column(field)[:, PARTS[part], PARTS[part]], axis1=1, axis2=2)
        return traces if part == "position" else traces * math.degrees(1) ** 2

    def radii(self, part: str, level: float) -> np.ndarray:
        """(N,), in the error's units; NaN where the model has too few calibration frames for the level."""
        calibration = self.results[0].calibration
        if not (calibration and calibration.supports(level)):
            return np.full(len(self.results), np.nan)
        return np.array([getattr(result, f"{part}_radius")(level) for result in self.results])

    def covered(self, part: str, level: float) -> np.ndarray:
        """(N,): 1 where the radius holds the truth, else 0; NaN where there is no radius. A failure is not covered."""
        radii, error = self.radii(part, level), self.error(part)
        return np.where(np.isnan(radii), np.nan, np.isfinite(error) & (error <= radii))

    def take(self, rows: slice) -> "PoseRecord":
        return PoseRecord(self.results[rows], self.truth[rows], self.runs[rows], self.units, self.tolerance)

    def mahalanobis(self, rows: np.ndarray) -> np.ndarray:
        """The squared distances of these frames' errors, by their whole covariances."""
        poses = (torch.from_numpy(x[rows]) for x in (self.truth, self.column("camera_to_world")))
        errors = pose_offsets(*poses).numpy()[..., None] if rows.any() else np.zeros((0, 6, 1))
        return (errors * np.linalg.solve(self.column("covariance")[rows], errors)).sum(axis=(1, 2))

    def figures(self) -> dict[str, Any]:
        localised, trusted = self.column("localised"), self.column("trusted")
        wrong = ~self.errors.within(0.05, 5) if self.units == "metres" else np.zeros_like(trusted)
        good = self.errors.within(*self.tolerance)
        figures: dict[str, Any] = {
            **self.errors.figures(self.units),
            "localised": float(localised.mean()),
            "trusted": float(trusted.mean()),
            "flagged_beyond_5cm_5deg": _mean(~trusted[wrong]),
            "tolerance": list(self.tolerance),
            "good_trusted": _mean(trusted[good]),
            "bad_trusted": _mean(trusted[~good]),
            "trusted_bad": _mean(~good[trusted]),
            "mahalanobis_trusted": _mean(self.mahalanobis(trusted)),
        }
        for part in PARTS:
            trace, error, covered = self.trace(part), self.error(part), self.covered(part, 0.9)
            unit = "deg" if part == "rotation" else "m" if self.units == "metres" else "scene_units"
            figures |= {
                f"spearman_{part}": spearman(trace, error),
                f"spearman_{part}_interval": interval_over_runs(spearman, self.runs, trace, error),
                f"spearman_{part}_localised": spearman(trace[localised], error[localised]),
                f"spearman_{part}_raw": spearman(self.trace(part, "raw_covariance"), error),
                f"pearson_{part}": pearson(trace, error),
                f"pearson_{part}_interval": interval_over_runs(pearson, self.runs, trace, error),
                f"coverage_90_{part}": float(covered.mean()),
                f"coverage_90_{part}_localised": _mean(covered[localised]),
                f"coverage_90_{part}_interval": interval_over_runs(np.mean, self.runs, covered),
                f"median_radius_90_{part}_{unit}": float(np.median(self.radii(part, 0.9))),
            }
        return figures


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan

"""From a model's raw estimate to a result: error bars, a score, and whether to trust it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from vision_uq.geometry.poses import mean_pose, pose_covariance
from vision_uq.relocalisation.results import LocalisationBatch
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.relocalisation.uncertainty.evidence import Evidence
from vision_uq.relocalisation.uncertainty.trust import Doubt

# A failed localisation's standard deviation, in scene radii.
LOST_RADII = 10


@dataclass(frozen=True)
class Estimate:
    """Poses (B, 4, 4), their raw covariances (B, 6, 6), whether each was found (B,), and any `doubt` (B,) so far.

    A geometric model adds the covariances that come `by_intrinsics`, its fields of `Evidence` as `support`, the `focal`
    lengths (B,) and a `keypoint_table` for each photo.
    """

    poses: Tensor
    covariances: Tensor
    found: Tensor
    doubt: Tensor | None = None
    by_intrinsics: Tensor | None = None
    support: Mapping[str, Tensor] = field(default_factory=dict)
    focal: Tensor | None = None
    keypoints: Tensor | None = None

    @classmethod
    def of_samples(cls, poses: Tensor) -> "Estimate":
        """From sampled poses (T, B, 4, 4)."""
        mean = mean_pose(poses)
        return cls(mean, pose_covariance(poses, mean), mean.new_ones(len(mean), dtype=torch.bool))


def reach_verdict(
    estimate: Estimate,
    shows_something: Tensor,
    novelty: Tensor,
    samples: int,
    calibration: PoseCalibration | None,
    tolerance: tuple[float, float] | None,
    scene_radius: float,
) -> LocalisationBatch:
    """For photos (B,) that may be blank, and have this novelty."""
    localised = estimate.found & shows_something
    raw = estimate.covariances if samples > 1 else torch.zeros_like(estimate.covariances)
    evidence = Evidence(raw, novelty, **estimate.support)
    spread = calibration.spread(evidence) if calibration else raw
    scaled = calibration.scale(spread) if calibration else raw
    if estimate.by_intrinsics is not None:
        scaled = scaled + estimate.by_intrinsics
    lost = torch.eye(6, dtype=raw.dtype)
    lost = torch.cat([lost[:3] * (LOST_RADII * scene_radius) ** 2, lost[3:] * math.pi**2])
    covariance, raw = (torch.where(localised[:, None, None], matrices, lost) for matrices in (scaled, raw))

    score, probability = torch.ones_like(novelty), torch.full_like(novelty, math.nan)
    if calibration and samples > 1:
        score = torch.where(localised, calibration.score(spread), score)
    if calibration and calibration.trust and tolerance:
        probability = calibration.trust.probability(covariance, *tolerance)
        probability = probability * localised * float(samples > 1 or calibration.samples == 1)

    doubt = _own_doubt(calibration, samples, score, probability)
    if estimate.doubt is not None:
        doubt = torch.where(estimate.doubt > 0, estimate.doubt, doubt)
    doubt = torch.where(shows_something, doubt, int(Doubt.BLANK))
    inliers = estimate.support["inliers"].long() if estimate.support else None
    extras = evidence.tensors() | ({} if estimate.keypoints is None else {"keypoints": estimate.keypoints})
    return LocalisationBatch(
        estimate.poses, covariance, raw, score, localised, doubt == 0, novelty, samples, probability, doubt, inliers,
        estimate.focal, extras,
    )  # fmt: skip


def _own_doubt(calibration: PoseCalibration | None, samples: int, score: Tensor, probability: Tensor) -> Tensor:
    """(B,), for photos that were localised with a sound camera."""
    if calibration is None or samples == 1:
        return torch.full_like(score, int(Doubt.ONE_SAMPLE if calibration else Doubt.UNCALIBRATED), dtype=torch.int64)
    if calibration.threshold is None and calibration.trust:
        sure = probability >= calibration.trust.least_probability
    else:
        sure = score <= (calibration.threshold or 0)
    return (~sure).long() * int(Doubt.UNSURE)

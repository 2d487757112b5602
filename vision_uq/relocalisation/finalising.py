"""From an estimator's raw estimate to a result: error bars, a score, and whether to trust the pose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.data.glimpses import glimpse_of
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.estimator import Estimate
from vision_uq.relocalisation.io.match_picture import MatchPicture
from vision_uq.relocalisation.results import Localisation, LocalisationBatch
from vision_uq.relocalisation.uncertainty.evidence import PoseEvidence
from vision_uq.relocalisation.uncertainty.trust import REASONS, Doubt, unsure_reason

# The standard deviation of a position about which nothing is known, in scene radii.
LOST_RADII = 10
_MATRICES = ("camera_to_world", "covariance", "raw_covariance")
_NUMBERS = ("score", "localised", "trusted", "novelty", "samples", "probability", "inliers", "focal")


@dataclass(frozen=True)
class Appearance:
    """What photos look like, whatever their poses. All tensors are (B,), on the host.

    Attributes:
        has_contrast: False for a blank photo.
        similarity: The cosine to the most similar training view, or NaN if that was not looked for.
        nearest_view: That view's index.
    """

    has_contrast: Tensor
    similarity: Tensor
    nearest_view: Tensor | None = None


def finalise(estimate: Estimate, appearance: Appearance, description: RelocaliserDescription) -> LocalisationBatch:
    """Calibrate and score an estimate. ONNX traces this, so it does not branch on a tensor's values."""
    calibration = description.calibration
    localised = estimate.found & appearance.has_contrast
    novelty = (1 - appearance.similarity.double()).clamp_min(0)
    raw = estimate.covariances if estimate.samples > 1 else torch.zeros_like(estimate.covariances)
    evidence = PoseEvidence(raw, novelty, **estimate.inlier_evidence)
    lost = torch.eye(6, dtype=raw.dtype)
    lost = torch.cat([lost[:3] * (LOST_RADII * description.scene.radius) ** 2, lost[3:] * math.pi**2])

    covariance = raw
    score = torch.ones_like(novelty)
    misfit = torch.zeros_like(estimate.doubt)
    if calibration:
        residual, pattern = calibration.fit_limits.excess(evidence)
        misfit = torch.where(pattern > 1, int(Doubt.OTHER_LENS), (residual > 1).long() * int(Doubt.POOR_FIT))
        # A pattern is a squared length already.
        widening = torch.maximum(residual**2, pattern).clamp_min(1)
        spread = calibration.spread(evidence, estimate.samples) * widening[:, None, None]
        covariance = calibration.scale(spread) if calibration.holds_for(estimate.samples) else lost
        score = torch.where(localised, calibration.score(spread), score) if estimate.samples > 1 else score
    if estimate.intrinsics_covariances is not None:
        covariance = covariance + estimate.intrinsics_covariances
    if description.map_error:
        covariance = covariance + description.map_error.covariance(estimate.poses)
    covariance = torch.where(localised[:, None, None], covariance, lost)

    probability = torch.full_like(novelty, math.nan)
    doubt = torch.full_like(estimate.doubt, int(Doubt.UNCALIBRATED))
    if calibration and description.tolerance:
        probability = calibration.trust.probability(covariance, *description.tolerance)
        probability = probability * localised * float(calibration.holds_for(estimate.samples))
        unsure = (~(probability >= calibration.trust.least_probability)).long() * int(Doubt.UNSURE)
        doubt = unsure if estimate.samples > 1 else torch.full_like(doubt, int(Doubt.ONE_SAMPLE))
    doubt = torch.where(misfit > 0, misfit, doubt)
    doubt = torch.where(estimate.doubt > 0, estimate.doubt, doubt)
    doubt = torch.where(appearance.has_contrast, doubt, int(Doubt.BLANK))

    return LocalisationBatch(
        camera_to_world=estimate.poses,
        covariance=covariance,
        raw_covariance=torch.where(localised[:, None, None], raw, lost),
        score=score,
        localised=localised,
        trusted=doubt == 0,
        novelty=novelty,
        samples=estimate.samples,
        probability=probability,
        doubt=doubt,
        inliers=None if evidence.inliers is None else evidence.inliers.long(),
        focal=estimate.focal,
        evidence=evidence.tensors() | ({} if estimate.keypoints is None else {"keypoints": estimate.keypoints}),
    )


def as_localisation(
    found: Mapping[str, np.ndarray], description: RelocaliserDescription, photo: np.ndarray | None = None
) -> Localisation:
    """From one row of `LocalisationBatch.tensors`. With the `photo`, its matches can be drawn."""
    fields: dict[str, Any] = {name: found[name] for name in _MATRICES}
    fields |= {name: found[name].item() for name in _NUMBERS if name in found}
    doubt = Doubt(int(found["doubt"]))
    reason = REASONS.get(doubt)
    if doubt == Doubt.UNSURE and description.tolerance:
        reason = unsure_reason(fields["probability"], description.tolerance, description.units)
    picture = MatchPicture.of(photo, found["keypoints"]) if photo is not None and "keypoints" in found else None
    fields["units"] = description.units
    fields["_glimpse"] = None if photo is None else glimpse_of(photo)
    return Localisation(**fields, calibration=description.calibration, reason=reason, _picture=picture)

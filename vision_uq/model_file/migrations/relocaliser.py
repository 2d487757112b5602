"""The parts that only a relocaliser's file has."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from scipy import special
from torch import Tensor

from vision_uq.encoders.histograms import histogram_descriptor
from vision_uq.model_file.migrations.common import fill

_PARTS = ("position", "rotation")
_RENAMED_EVIDENCE = {"raw": "sample_covariance", "geometry": "fit_covariance"}


def from_version_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Version 2 could hold a model of version 1 as it was, so the next step supplies what either may lack."""


def from_version_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    architecture = header["model"]["architecture"]
    fill(header, camera=None, calibration=None, tolerance=None, map_error=None)
    if architecture == "geometric":
        fill(header["model"], refit=False, most_points=None, extractor="sift", matcher="mutual_nearest")
        fill(tensors, **{"map.holdout_scales": torch.ones(len(tensors["map.points"]), dtype=torch.float16)})
    for name in [name.removeprefix("trials.") for name in tensors if name.startswith("trials.")]:
        tensors[f"held_out.{_RENAMED_EVIDENCE.get(name, name)}"] = tensors.pop(f"trials.{name}")
    if "held_out.inliers" in tensors:
        for name in ("held_out.residual", "held_out.pattern"):
            tensors[name] = torch.full_like(tensors["held_out.inliers"], math.nan)
    if calibration := header["calibration"]:
        # These files kept no residuals. The limit on their pattern lies among those that real maps calibrate to.
        calibration["fit_limits"] = {"residual": None, "pattern": 150.0}
        for part in (calibration[name] for name in _PARTS):
            fill(part, roundness=0.0, frames_per_observation=part.pop("alike", 1.0))
        calibration["errors"] = calibration.get("errors") or _error_model(calibration, architecture == "geometric")
        calibration["trust"] = calibration.get("trust") or _trust_model(calibration)
        if (threshold := calibration.pop("threshold")) is not None:
            header["tolerance"] = _tolerance_at(threshold, calibration)
        calibration.pop("novelty", None)
    if architecture == "wrapped" and len(tensors["references.descriptors"]):
        _replace_thumbnails(tensors, calibration)


def from_version_3(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    fill(header, up=None)
    if map_error := header["map_error"]:  # its bending was the same everywhere
        stds = torch.tensor([map_error.pop(f"{part}_std") for part in _PARTS], dtype=torch.float64)
        bending = stds.repeat_interleave(3).square().diag().tolist()
        fill(map_error, reach=0.0, places=[[*map_error["centre"], 0.0, 0.0, 0.0]], bending=[bending])
    tensors["references.kept"] = torch.arange(len(tensors["references.poses"]))
    if header["model"]["architecture"] == "geometric":
        fill(header["model"], view_spacing=0.0, least_view_points=0, favour_near_views=False)
        tensors["lighting"] = torch.full((len(tensors["references.poses"]), 3), math.nan, dtype=torch.float16)


def from_version_4(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Nothing of this kind changed."""


def _error_model(calibration: dict[str, Any], is_geometric: bool) -> dict[str, Any]:
    """The one that gives the same covariances as version 1: the samples' own, times novelty over its typical value."""
    components, features = (6, 3) if is_geometric else (3, 1)
    # A model without dropout had the unit matrix in place of its samples' covariance.
    weights = [1.0, 0.0, 0.0] if calibration["samples"] > 1 else [0.0, 1.0, 1.0]
    slopes = [0.0] * (1 + features)
    floors = [0.0] * features
    if novelty := calibration.get("novelty"):
        slopes = [-math.log(novelty["typical"]), *slopes[1:], 1.0]
        floors.append(math.log(max(novelty["least"], 1e-30)))
    weights += [0.0] * (components - len(weights))
    return {"weights": weights, "slopes": [slopes, slopes.copy()], "floors": floors, "by_novelty": bool(novelty)}


def _trust_model(calibration: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept the position and rotation errors sorted, and not which belong to one frame.

    Pairing the best of one with the worst of the other gives the lowest probabilities that those errors allow.
    """
    position, rotation = (
        [ratio / (calibration[name]["factor"] or 1) for ratio in calibration[name]["ratios"]] for name in _PARTS
    )
    return {"ratios": [list(pair) for pair in zip(position, reversed(rotation), strict=True)], "least_probability": 0.9}


def _tolerance_at(threshold: float, calibration: dict[str, Any]) -> list[float]:
    """These files trusted photos up to a score. At this tolerance, about the same photos are trusted.

    It is the 95% radius of a photo that has that score, and a quarter more, since probabilities are smoothed.
    """
    radii = []
    for part in (calibration[name] for name in _PARTS):
        trace = special.gammaincinv(part["shape"], threshold) * part["scale"]
        radii.append(1.25 * part["ratios"][math.ceil(0.95 * len(part["ratios"])) - 1] * math.sqrt(trace))
    return [float(f"{limit:.3g}") for limit in (radii[0], min(180, math.degrees(radii[1])))]


def _replace_thumbnails(tensors: dict[str, Tensor], calibration: dict[str, Any] | None) -> None:
    """A wrapped network's descriptors were thumbnails of its training photos. Only their histograms are kept."""
    thumbnails = tensors["references.descriptors"].float()
    histograms = histogram_descriptor(thumbnails.unflatten(1, (3, 12, 16)))
    tensors["references.descriptors"] = histograms.half()
    if calibration and calibration["errors"]["by_novelty"]:
        # Novelty has a new scale. The error model is shifted so that a typical photo keeps its error bars.
        shift = math.log(_typical_novelty(histograms) / _typical_novelty(thumbnails))
        calibration["errors"]["floors"][-1] += shift
        for slopes in calibration["errors"]["slopes"]:
            slopes[0] -= slopes[-1] * shift


def _typical_novelty(descriptors: Tensor) -> float:
    """The median novelty of some views among those of the other fifths of the capture, as a held-out frame has it."""
    unit = F.normalize(descriptors, dim=1)
    fifth = torch.arange(len(unit)) * 5 // len(unit)
    step = 1 + len(unit) // 500
    cosines = (unit[::step] @ unit.T).masked_fill(fifth[::step, None] == fifth, -1)
    return max(1 - cosines.amax(dim=1).median().item(), 1e-4)

"""A sampled result beside its baselines, for the price of one pass of the trunk."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Job
from vision_uq.data.dataset import Sample
from vision_uq.relocalisation.finalising import as_localisation, finalise
from vision_uq.relocalisation.inference import PoseModel, appearance_of, by_camera, run_trunk
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.results import Localisation


@dataclass(frozen=True)
class WithBaselines:
    """A sampled result, and the (4, 4) poses of one pass with dropout off and of the most similar training view."""

    sampled: Localisation
    single_pass: np.ndarray
    single_pass_localised: bool
    nearest_image: np.ndarray


def baselines_job(model: PoseModel, samples: int, seed: int) -> Job[WithBaselines]:
    estimator = model.estimator

    def compute(images: Tensor, intrinsics: Intrinsics) -> dict[str, Tensor]:
        query = run_trunk(model, images, intrinsics, samples, seed)
        sampled = estimator.estimate(query)
        single = estimator.single_pass(query, sampled)
        appearance = appearance_of(images, query.descriptors, estimator.references)
        nearest = torch.full_like(single.poses, math.nan)
        if appearance.nearest_view is not None:
            nearest = estimator.references.poses[appearance.nearest_view]
        return finalise(sampled, appearance, model.description).tensors() | {
            "single_pass": single.poses,
            "single_pass_localised": single.found & appearance.has_contrast,
            "nearest_image": nearest,
        }

    def finish(_: Sample, row: Arrays) -> WithBaselines:
        sampled = as_localisation(row, model.description)
        return WithBaselines(sampled, row["single_pass"], bool(row["single_pass_localised"]), row["nearest_image"])

    return Job(by_camera(model, compute), finish)

"""Poses from a network that regresses them: one of ours, or a user's own."""

import torch
from torch import Tensor

from vision_uq.relocalisation.estimator import Estimate, PoseEstimator, Query
from vision_uq.relocalisation.uncertainty.trust import Doubt
from vision_uq.runtime.devices import fetch


class LearnedEstimator(PoseEstimator):
    """The pose is the mean of the network's samples. Those are a dozen numbers each, and are summed on the host."""

    exportable = True

    def estimate(self, query: Query) -> Estimate:
        draws = query.network.draws(range(query.network.count(query.samples)), query.seed)
        doubt = Doubt.NONE
        if query.intrinsics.guessed:
            doubt = Doubt.OTHER_SHAPE
        elif len(query.intrinsics.cameras) > 1:  # a network cannot tell which of them fits
            doubt = Doubt.DIGITAL_ZOOM
        return Estimate.from_samples(self._poses(torch.cat(list(draws))), doubt)

    def single_pass(self, query: Query, sampled: Estimate) -> Estimate:
        return Estimate.from_samples(self._poses(query.network.single_pass()[None]))

    def _poses(self, outputs: Tensor) -> Tensor:
        return self.scene.to_world(fetch({"outputs": outputs})()["outputs"])


class WrappedEstimator(LearnedEstimator):
    """A user's network gives world coordinates, so its `scene` is the world's own frame and says nothing of size."""

    @property
    def scene_size(self) -> None:
        return None

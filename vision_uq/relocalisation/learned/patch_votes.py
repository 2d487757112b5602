"""The default pose model: every patch votes for a pose, and dropout drops whole regions of patches.

A sample thus leaves out *evidence*, and the spread of the samples measures how far the regions disagree. That follows
the error far better than noise on pooled features does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.encoders.settings import EncoderSettings
from vision_uq.relocalisation.learned.networks import (
    IDENTITY_AS_MATRIX,
    EncoderPoseNetwork,
    PoseOutput,
    pool_descriptor,
)
from vision_uq.relocalisation.uncertainty.evidence import REGIONS
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features

LOG_SCALE_LIMIT = 10.0


class PatchVotesNet(EncoderPoseNetwork):
    """A vote is 14 numbers: a pose, and the logs of the position and rotation errors that the patch expects."""

    def __init__(
        self,
        encoder: EncoderSettings,
        size: tuple[int, int],
        pretrained: bool,
        width: int,
        dropout: float,
        training_patches: int,
    ) -> None:
        super().__init__(encoder, size, pretrained)
        self._training_patches = training_patches
        self.appearance = nn.Linear(self.channels, width)
        self.place = nn.Linear(2, width)
        self.voter = nn.Sequential(
            *(layer for _ in range(2) for layer in (nn.GELU(), nn.Linear(width, width))),
            nn.GELU(),
            PoseOutput(width, [*IDENTITY_AS_MATRIX, 0.0, 0.0]),
        )
        self.dropout = Dropout(dropout, "positions")

    def shared(self, features: Features) -> Features:
        features = self.encoder.shared(features)
        if self.encoder.dropouts:
            return features
        patches = features[self.encoder.deepest]
        return {"votes": self._vote_map(patches), "descriptor": pool_descriptor(patches)}

    def head(self, features: Features) -> Tensor:
        """The mean of the votes that dropout keeps, each weighted by one over the square of its expected error."""
        votes = features["votes"] if "votes" in features else self._vote_map(self.deepest_map(features))
        kept = F.interpolate(self.dropout(votes.new_ones(votes.shape[0], 1, *REGIONS)), votes.shape[2:])
        # A tiny weight on every vote keeps the mean defined when all regions are dropped.
        weights = (kept + 1e-6) * torch.exp(-2 * votes[:, -2:])
        weights = weights / weights.sum(dim=(2, 3), keepdim=True)
        return torch.cat([votes[:, :3] * weights[:, :1], votes[:, 3:-2] * weights[:, 1:]], dim=1).sum(dim=(2, 3))

    def training_outputs(self, frozen: Features) -> Features:
        patches, places = _with_places(self.deepest_map(self.encoder.shared(frozen)))
        chosen = torch.rand(patches.shape[:2], device=patches.device).argsort()[:, : self._training_patches]
        views = torch.arange(len(patches), device=patches.device).unsqueeze(1)
        votes = self._vote(patches[views, chosen], places[chosen])
        # The mean is unweighted. Otherwise unsure patches would get no gradient, and their spread would mean nothing.
        return {"pose": votes[..., :-2].mean(dim=1), "votes": votes}

    def describe(self, features: Features) -> Tensor:
        return features["descriptor"] if "descriptor" in features else super().describe(features)

    def _vote(self, patches: Tensor, places: Tensor) -> Tensor:
        votes = self.voter(self.appearance(patches) + self.place(places))
        return torch.cat([votes[..., :-2], votes[..., -2:].clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)], dim=-1)

    def _vote_map(self, feature_map: Tensor) -> Tensor:
        """(B, 14, h, w), from features (B, C, h, w)."""
        return self._vote(*_with_places(feature_map)).mT.unflatten(2, feature_map.shape[2:])


def _with_places(feature_map: Tensor) -> tuple[Tensor, Tensor]:
    """The patches (B, N, C) of a map, and their places (N, 2) in the image."""
    axes = [torch.linspace(-3, 3, side, device=feature_map.device) for side in feature_map.shape[2:]]
    return feature_map.flatten(2).mT, torch.cartesian_prod(*axes)

"""Pose networks."""

from vision_uq.relocalisation.models.patch_votes import PatchVotesSettings
from vision_uq.relocalisation.models.pooled import PooledSettings
from vision_uq.relocalisation.models.posenet import PoseNetSettings
from vision_uq.relocalisation.models.retrieval import GeometricSettings

ModelSettings = GeometricSettings | PatchVotesSettings | PooledSettings | PoseNetSettings

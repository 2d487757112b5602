"""Putting a `Relocaliser` together from its description."""

from dataclasses import replace
from functools import partial

from vision_uq.core.network import build_network
from vision_uq.core.sources import NetworkSource
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.geometric.estimator import GeometricEstimator
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import GeometricSettings, PoseModelSettings
from vision_uq.splits.provenance import Provenance


def build_relocaliser(description: RelocaliserDescription, pretrained: bool = False) -> Relocaliser:
    """A model that has no views yet. Its network has random weights, or a `pretrained` encoder."""
    settings = description.model
    assert isinstance(settings, PoseModelSettings), "a wrapped network is built by its user"
    estimator = settings.build_estimator(description.scene, description.camera)
    build = partial(settings.build, description.preprocessing.input_size, pretrained)
    kind = GeometricRelocaliser if isinstance(settings, GeometricSettings) else Relocaliser
    network = build_network(build, settings.members, settings.learn_dropout)
    return kind(description, NetworkSource(network), estimator)


def new_relocaliser(
    settings: PoseModelSettings,
    frames: Dataset,
    preprocessing: Preprocessing,
    provenance: Provenance,
    features: LocalFeatures | None = None,
) -> Relocaliser:
    """An untrained model for the scene and the camera of these training frames.

    A geometric model uses the `features`, or else those that its settings name.
    """
    if isinstance(settings, GeometricSettings):
        features = features or LocalFeatures.chosen(None, settings, settings.pretrained)
        extractor, matcher = features.names
        settings = replace(settings, extractor=extractor, matcher=matcher)
    scene = SceneFrame.fit(frames.poses)
    camera = frames.typical().camera
    description = RelocaliserDescription(settings, preprocessing, provenance, scene, frames.units, camera)
    model = build_relocaliser(description, settings.pretrained)
    if features and isinstance(model.estimator, GeometricEstimator):
        model.estimator.features = features
        # Finding similar views needs no more than 16 bits, and weights that are rounded to those take half the file.
        for weight in model.network.parameters():
            weight.data = weight.data.half().float()
    return model

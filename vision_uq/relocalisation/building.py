"""The kind of Relocaliser that a description calls for."""

from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.relocaliser import Relocaliser, RelocaliserDescription
from vision_uq.relocalisation.settings import GeometricSettings


def build_relocaliser(description: RelocaliserDescription, pretrained: bool = False) -> Relocaliser:
    kind = GeometricRelocaliser if isinstance(description.model, GeometricSettings) else Relocaliser
    return kind(description, pretrained)

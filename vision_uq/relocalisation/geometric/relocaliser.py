"""What a geometric model offers beyond any other relocaliser."""

import os
from pathlib import Path

import torch
from torch import Tensor

from vision_uq.relocalisation.io.ply import write_ply
from vision_uq.relocalisation.relocaliser import Relocaliser


class GeometricRelocaliser(Relocaliser):
    """A `Relocaliser` whose estimator holds a map of keypoints, which can be written out."""

    def write_ply(self, path: str | os.PathLike[str]) -> None:
        """Write the map as a PLY file, which MeshLab, CloudCompare and Open3D show.

        Args:
            path: The file. It gets the map's points in grey and its cameras as red pyramids, in the model's world frame
                and units.

        Example:
            ```python
            vision_uq.load("runs/kitchen/model.safetensors").write_ply("kitchen.ply")
            ```
        """
        write_ply(Path(path).expanduser(), self.estimator)

    def _tensors(self) -> dict[str, Tensor]:
        """The network's weights are stored in 16 bits where that loses nothing."""
        tensors = super()._tensors()
        for name, weight in self.network.named_parameters("network"):
            if torch.equal(weight.half().float(), weight):
                tensors[name] = weight.half()
        return tensors

"""The stages of a relocalisation model's ONNX file."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.exporting.stages import Stages, photo_as_batch
from vision_uq.relocalisation.finalising import Estimate
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.sampler import Features


class RelocaliserStages(Stages):
    outputs: tuple[str, ...] = (
        "camera_to_world", "position", "covariance", "position_covariance", "rotation_covariance", "raw_covariance",
        "score", "localised", "trusted", "novelty",
    )  # fmt: skip
    model: Relocaliser

    def __init__(self, model: Relocaliser, samples: int) -> None:
        if isinstance(model, GeometricRelocaliser):
            raise ConfigError(
                "The geometric model cannot be exported: it runs SIFT, matching and RANSAC in OpenCV, which ONNX "
                "lacks. Use it through the library, or train experiment=relocalisation."
            )
        super().__init__(model, samples)
        self.facts = {"units": model.units}
        if model.tolerance and model.description.calibration:
            self.outputs, self.facts = (*self.outputs, "probability"), self.facts | {"tolerance": model.tolerance}

    def start(self, output: Tensor) -> list[Tensor]:
        return [output.new_zeros(self.samples, *output.shape)]

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """The samples are kept, oldest first."""
        return [torch.cat([statistics[0][1:], output[None]])]

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        estimate = Estimate.of_samples(self.model.description.scene.to_world(statistics[0]))
        return self.model.summarise(estimate, photo_as_batch(photo), features, self.samples)

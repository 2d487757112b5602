"""The stages of a relocalisation model's ONNX file."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.exporting.stages import Stages, photo_as_batch
from vision_uq.relocalisation.estimator import Estimate
from vision_uq.relocalisation.finalising import finalise
from vision_uq.relocalisation.inference import appearance_of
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
        if not model.estimator.exportable:
            raise ConfigError(
                f"A {model.description.model.architecture} model cannot be exported: its poses come from code outside "
                "its network, which ONNX cannot hold. Use it through the library, or train experiment=relocalisation."
            )
        super().__init__(model, samples)
        self.facts = {"units": model.units}
        if model.tolerance and model.description.calibration:
            self.outputs += ("probability",)
            self.facts["tolerance"] = model.tolerance

    def start(self, output: Tensor) -> list[Tensor]:
        return [output.new_zeros(self.samples, *output.shape)]

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """The samples are kept, oldest first."""
        return [torch.cat([statistics[0][1:], output[None]])]

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        model = self.model
        estimate = Estimate.from_samples(model.estimator.scene.to_world(statistics[0]))
        appearance = appearance_of(photo_as_batch(photo), model.source.describe(features), model.estimator.references)
        return finalise(estimate, appearance, model.description)

"""The outputs of a relocaliser's ONNX file."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.core.sources import SampleSource
from vision_uq.relocalisation.estimator import Estimate
from vision_uq.relocalisation.finalising import finalise
from vision_uq.relocalisation.inference import appearance_of
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import LocalisationBatch
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.commands import ExportSettings

_OUTPUTS = (
    "camera_to_world", "position", "covariance", "position_covariance", "rotation_covariance", "raw_covariance",
    "score", "localised", "trusted", "novelty",
)  # fmt: skip


class RelocaliserExport:
    """An `ExportPlan`."""

    embed = False

    def __init__(self, model: Relocaliser, settings: ExportSettings) -> None:
        if not model.estimator.exportable:
            raise ConfigError(
                f"A {model.description.model.architecture} model cannot be exported: its poses come from code outside "
                "its network, such as RANSAC, which ONNX cannot hold. Use it through the library, or train "
                "experiment=relocalisation."
            )
        self.model = model
        self.metadata: dict[str, Any] = {"units": model.units}
        self._samples = settings.samples
        self._names = list(_OUTPUTS)
        if model.tolerance and model.description.calibration:
            self._names.append("probability")
            self.metadata["tolerance"] = model.tolerance

    def cut(self, images: Tensor) -> None:
        return None

    def traced_outputs(self, source: SampleSource, images: Tensor, tiles: Tensor | None) -> dict[str, Tensor]:
        estimator, description = self.model.estimator, self.model.description
        samples = source.start(description.preprocessing(images))
        outputs = torch.cat(list(samples.draws(range(samples.count(self._samples)), seed=0)))
        estimate = Estimate.from_samples(estimator.scene.to_world(outputs))
        appearance = appearance_of(images, source.describe(samples.features), estimator.references)
        return self._outputs(finalise(estimate, appearance, description))

    def expected_outputs(self, images: Tensor, seed: int) -> dict[str, Tensor]:
        return self._outputs(self.model.predict_batch(images, self._samples, seed))

    def _outputs(self, result: LocalisationBatch) -> dict[str, Tensor]:
        return {name: getattr(result, name) for name in self._names}

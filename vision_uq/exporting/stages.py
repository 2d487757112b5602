"""A model's work on one photo, as three functions of tensors that `torch.export` can trace."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.errors import ConfigError
from vision_uq.predictor import Predictor
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.relocaliser import Estimate, Relocaliser
from vision_uq.sampling.moments import entropy
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.segmentation.segmenter import Segmenter


class Stages:
    """`before` runs once, `fold` takes each sample's output in turn, and `after` gives the `OUTPUTS`.

    Tensors have a batch of one, except the photo (H, W, 3), which is RGB uint8. `facts` go into the file's metadata.
    """

    OUTPUTS: tuple[str, ...]
    model: Any
    facts: dict[str, Any]

    def __init__(self, model: Predictor, samples: int) -> None:
        self.model, self.samples = model, samples

    def before(self, photo: Tensor) -> Features:
        return self.model.network.trunk(self.model.description.preprocessing(_as_batch(photo)))

    def start(self, output: Tensor) -> list[Tensor]:
        """The statistics of no samples, for outputs like this one."""
        raise NotImplementedError

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """The statistics with the output of sample `count`, which is a float and counts from 1."""
        raise NotImplementedError

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        """A result of `predict_batch`."""
        raise NotImplementedError


class SegmenterStages(Stages):
    OUTPUTS = ("labels", "probabilities", "raw_probabilities", "entropy", "mutual_information", "variance", "score")
    model: Segmenter

    def __init__(self, model: Segmenter, samples: int) -> None:
        super().__init__(model, samples)
        self.facts = {"classes": model.classes, "colours": model.description.colours}

    def start(self, output: Tensor) -> list[Tensor]:
        return [torch.zeros(x.shape) for x in (output, output[:, 0], output[:, 0])]

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """Welford's update. The softmax is spelt out, since onnxruntime's would transpose every sample twice."""
        (mean, squares, entropies), logits = statistics, output - output.amax(dim=1, keepdim=True)
        weights = logits.exp()
        total = weights.sum(dim=1, keepdim=True)
        p = weights / total
        shift = p - mean
        return [
            mean + shift / count,
            squares + (shift * shift).mean(dim=1) * (1 - 1 / count),
            entropies + total[:, 0].log() - (p * logits).sum(dim=1),
        ]

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        mean, squares, entropies = statistics
        total = entropy(mean, dim=1)
        information = (total - entropies / self.samples).clamp_min(0)
        found = Classification(mean.clamp(0, 1), total, information, squares / self.samples, (self.samples,))
        return self.model.summarise(found, _as_batch(photo))


class RelocaliserStages(Stages):
    OUTPUTS = (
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

    def start(self, output: Tensor) -> list[Tensor]:
        return [output.new_zeros(self.samples, *output.shape)]

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """The samples are kept, oldest first."""
        return [torch.cat([statistics[0][1:], output[None]])]

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        estimate = Estimate.of_samples(self.model.description.scene.to_world(statistics[0]))
        return self.model.judge(estimate, _as_batch(photo), features, self.samples)


def _as_batch(photo: Tensor) -> Tensor:
    return photo.permute(2, 0, 1)[None]

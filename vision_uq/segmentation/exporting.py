"""The stages of a segmentation model's ONNX file."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.exporting.stages import Stages, photo_as_batch
from vision_uq.sampling.moments import entropy
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.tiles import scale_maps
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.segmentation.unknown.limits import USUAL_RATES


class SegmenterStages(Stages):
    model: Segmenter

    def __init__(self, model: Segmenter, samples: int) -> None:
        super().__init__(model, samples, embed=bool(model.limits))
        maps = (entry.name for entry in MAPS if entry.name != "unknown")
        self.outputs = ("labels", "probabilities", "raw_probabilities", *maps, "score")
        self._size = model.description.preprocessing.input_size
        self.facts = {"classes": model.classes, "colours": model.description.colours}
        if model.limits:
            self.outputs += ("unknown", "novelty", "familiar")
            self.facts["unknown_thresholds"] = {str(rate): model.limits.threshold(rate) for rate in USUAL_RATES}

    def start(self, output: Tensor) -> list[Tensor]:
        return [torch.zeros(*leading, *self._size) for leading in (output.shape[:2], (1,), (1,))]

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """Welford's update. The softmax is spelt out, since onnxruntime's would transpose every sample twice."""
        output = scale_maps(output.float(), self._size)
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
        information = (total - entropies / self.samples).clamp_min(0) * (self.samples > 1)
        found = Classification(mean.clamp(0, 1), total, information, squares / self.samples, (self.samples,))
        return self.model.summarise(found, photo_as_batch(photo), features=features)

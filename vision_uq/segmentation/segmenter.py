"""A trained segmentation model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, overload

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from vision_uq.data.dataset import SEGMENTATION
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.drawing.colours import Colour
from vision_uq.predictor import ImageSource, Predictor, Provenance, by_architecture, load_photo
from vision_uq.sampling.moments import ClassMoments, entropy
from vision_uq.sampling.sampler import Features
from vision_uq.segmentation.models import ModelSettings
from vision_uq.segmentation.results import Segmentation, SegmentationBatch


@dataclass(frozen=True)
class SegmenterDescription:
    model: Annotated[ModelSettings, by_architecture(ModelSettings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]


class Segmenter(Predictor):
    """Labels and per-pixel uncertainty for photos of any size.

    Statistics are taken at the size that the model was trained at, and then scaled to the photo's.
    """

    task = SEGMENTATION
    description: SegmenterDescription

    def __init__(self, description: SegmenterDescription, pretrained: bool = False) -> None:
        size = description.preprocessing.input_size
        super().__init__(description.model.build(len(description.classes), size, pretrained), description)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.classes

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, image: ImageSource, samples: int = 40, seed: int = 0, tolerance: float | None = None
    ) -> Segmentation: ...

    @overload
    def predict(
        self, image: Sequence[ImageSource], samples: int = 40, seed: int = 0, tolerance: float | None = None
    ) -> list[Segmentation]: ...

    def predict(
        self,
        image: ImageSource | Sequence[ImageSource],
        samples: int = 40,
        seed: int = 0,
        tolerance: float | None = None,
    ) -> Segmentation | list[Segmentation]:
        """Segment a path or an RGB uint8 array (H, W, 3). A list gives a list.

        With `tolerance`, sampling stops early once every probability's standard error is under it.
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, tolerance) for item in image]
        photo, batch = load_photo(image)  # type: ignore[arg-type]
        return self._as_result(self._sample(batch, self._trunk(batch), samples, seed, tolerance), photo)

    def predict_batch(self, images: Tensor, samples: int = 40, seed: int = 0) -> SegmentationBatch:
        """Segment RGB images (B, 3, H, W), as uint8 or as floats in [0, 1]. The results stay on the device."""
        return self._sample(images, self._trunk(images), samples, seed)

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0) -> tuple[Segmentation, Segmentation]:
        """The sampled result, and that of one pass with dropout off, for the price of one trunk."""
        photo, batch = load_photo(image)
        features, single = self._trunk(batch), ClassMoments()
        single.add(self.sampler.single_pass(features).unsqueeze(0))
        sampled = self._sample(batch, features, samples, seed)
        return self._as_result(sampled, photo), self._as_result(self._summarise(single, batch), photo)

    def _trunk(self, images: Tensor) -> Features:
        return self.sampler.trunk(self.description.preprocessing(self._on_device(images)))

    def _sample(
        self, images: Tensor, features: Features, samples: int, seed: int, tolerance: float | None = None
    ) -> SegmentationBatch:
        moments = ClassMoments()
        self.sampler.fold(moments, features, samples, seed, tolerance)
        return self._summarise(moments, images)

    def _summarise(self, moments: ClassMoments, images: Tensor) -> SegmentationBatch:
        found = moments.result()
        probabilities, total, information, variance = (
            found.probabilities, found.entropy, found.mutual_information, found.variance,
        )  # fmt: skip
        if probabilities.shape[2:] != images.shape[2:]:
            probabilities, information, variance = (
                F.interpolate(maps, images.shape[2:], mode="bilinear")
                for maps in (probabilities, information.unsqueeze(1), variance.unsqueeze(1))
            )
            total, information, variance = entropy(probabilities, dim=1), information[:, 0], variance[:, 0]
        labels = probabilities.max(dim=1).indices  # many times faster than argmax on a CPU
        return SegmentationBatch(labels, probabilities, probabilities, total, information, variance, found.samples)

    def _as_result(self, batch: SegmentationBatch, photo: np.ndarray) -> Segmentation:
        labels, probabilities, *maps = (
            tensor[0].cpu().numpy()
            for tensor in (batch.labels, batch.probabilities, batch.entropy, batch.mutual_information, batch.variance)
        )
        total, information, variance = maps
        colours = self.description.colours
        return Segmentation(
            labels,
            probabilities,
            probabilities,
            total,
            information,
            variance,
            batch.samples,
            photo,
            self.classes,
            colours,
        )

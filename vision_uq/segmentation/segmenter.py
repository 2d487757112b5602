"""A trained segmentation model."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, overload

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.core.predictor import ImageSource, Predictor, Provenance, by_architecture, load_photo
from vision_uq.data.dataset import SEGMENTATION, Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.drawing.colours import Colour
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.limits import MOST_PROBABILITIES, check_samples
from vision_uq.runtime.progress import track
from vision_uq.sampling.moments import ClassMoments, entropy
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.segmentation.calibration import Evidence, SegmentationCalibration, temper
from vision_uq.segmentation.results import Segmentation, SegmentationBatch
from vision_uq.segmentation.settings import ModelSettings, SegmentationCalibrationSettings
from vision_uq.segmentation.tiling import TiledSegmentation, blend_tiles


@dataclass(frozen=True)
class SegmenterDescription:
    model: Annotated[ModelSettings, by_architecture(ModelSettings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    calibration: SegmentationCalibration | None = None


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

    def predict_tiled(
        self, image: ImageSource, samples: int = 40, seed: int = 0, overlap: float = 0.25
    ) -> Segmentation:
        """Segment a large photo without shrinking it, in tiles of the training size that share `overlap` of a side.

        Use it where things in the photo are as many pixels large as they were to the model in training.
        """
        photo, description = load_photo(image)[0], self.description
        self._check_pixels(photo.shape[0] * photo.shape[1])
        segment = partial(self.predict_batch, samples=samples, seed=seed)
        maps = blend_tiles(photo, description.preprocessing.size, overlap, len(self.classes), segment)
        return TiledSegmentation(**maps, samples=samples, image=photo, **self._legend())

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0) -> tuple[Segmentation, Segmentation]:
        """The sampled result, and that of one pass with dropout off, for the price of one trunk."""
        single, sampled = self.progression(image, [samples], seed)
        return sampled, single

    def progression(self, image: ImageSource, counts: Sequence[int], seed: int = 0) -> Iterator[Segmentation]:
        """The result of one pass with dropout off, and then that after each of a rising list of sample counts."""
        self._check_samples(counts[-1])
        photo, batch = load_photo(image)
        features, single, moments = self._trunk(batch), ClassMoments(), ClassMoments()
        single.add(self.sampler.single_pass(features).unsqueeze(0))
        yield self._as_result(self.summarise(single.result(), batch, single_pass=True), photo)
        for count in counts:
            for chunk in self.sampler.draws(features, range(moments.moments.count, count), seed):
                moments.add(chunk)
            yield self._as_result(self.summarise(moments.result(), batch), photo)

    def calibrate(self, frames: Dataset, settings: SegmentationCalibrationSettings | None = None) -> None:
        """Fit the temperature, the prediction sets and abstention on labelled frames that it was not trained on."""
        settings = settings or SegmentationCalibrationSettings()
        self.check_classes(frames)
        chosen = np.linspace(0, len(frames) - 1, min(len(frames), settings.frames)).round().astype(int)
        evidence = self._evidence(frames.with_frames(frames.frames[index] for index in chosen), settings.samples)
        self.description = replace(
            self.description, calibration=SegmentationCalibration.fit(evidence, settings.samples)
        )

    def take_weights(self, other: Predictor) -> None:
        """Classes are matched by name. Those that the other model lacks keep their present weights."""
        assert isinstance(other, Segmenter)
        ours, weights = self.network.state_dict(), other.network.state_dict()
        for name in ("classifier.weight", "classifier.bias"):
            rows = dict(zip(other.classes, weights[name], strict=True))
            weights[name] = torch.stack([rows.get(*pair) for pair in zip(self.classes, ours[name], strict=True)])
        self.network.load_state_dict(weights)

    def check_classes(self, data: Dataset) -> None:
        """It is an error if the data's classes are not the model's."""
        if data.classes != self.classes:
            raise DataError(
                f"The model's classes ({', '.join(self.classes)}) are not the data's ({', '.join(data.classes)}). "
                "If only the names differ, give the model's as data.classes."
            )

    def _evidence(self, frames: Dataset, samples: int) -> Iterator[Evidence]:
        uncalibrated, preprocessing = copy.copy(self), self.description.preprocessing
        uncalibrated.description = replace(self.description, calibration=None)  # or the old one would warn
        for sample in track(frames, "Calibrating"):
            # The model says nothing finer than its own size, and a huge photo must not end a finished training.
            if sample.image[..., 0].size > math.prod(preprocessing.size):
                sample = preprocessing.scale_sample(sample)
            assert sample.mask is not None
            sampled, single = uncalibrated.compare(sample.image, samples)
            yield Evidence.of_image(sampled.probabilities, single.probabilities, sample.mask, frames.ignore_index)

    def _check_samples(self, samples: int) -> None:
        check_samples(samples)
        calibration = self.description.calibration
        if calibration and samples < calibration.samples / 4:
            warn(f"Calibration used {calibration.samples} samples. With only {samples}, it holds only roughly.")

    def _check_pixels(self, pixels: int) -> None:
        if (count := pixels * len(self.classes)) > MOST_PROBABILITIES:
            raise DataError(
                f"The result would hold {count:,} probabilities, and the limit is {MOST_PROBABILITIES:,}. Give fewer "
                "or smaller images."
            )

    def _trunk(self, images: Tensor) -> Features:
        images = self._on_device(images)
        self._check_pixels(images[:, 0].numel())
        return self.sampler.trunk(self.description.preprocessing(images))

    def _sample(
        self, images: Tensor, features: Features, samples: int, seed: int, tolerance: float | None = None
    ) -> SegmentationBatch:
        self._check_samples(samples)
        moments = ClassMoments()
        self.sampler.fold(moments, features, samples, seed, tolerance)
        return self.summarise(moments.result(), images)

    def summarise(self, found: Classification, images: Tensor, single_pass: bool = False) -> SegmentationBatch:
        """Scale the samples' statistics to the size of their images (B, 3, H, W), and calibrate them."""
        raw, total, information, variance = found.probabilities, found.entropy, found.mutual_information, found.variance
        if raw.shape[2:] != images.shape[2:]:
            raw, information, variance = (
                F.interpolate(maps, images.shape[2:], mode="bilinear")
                for maps in (raw, information.unsqueeze(1), variance.unsqueeze(1))
            )
            total, information, variance = entropy(raw, dim=1), information[:, 0], variance[:, 0]
        labels = raw.max(dim=1).indices  # many times faster than argmax on a CPU
        probabilities = raw
        if calibration := self.description.calibration:
            probabilities = temper(raw, calibration.single_pass_temperature if single_pass else calibration.temperature)
        return SegmentationBatch(labels, probabilities, raw, total, information, variance, found.samples)

    def _as_result(self, batch: SegmentationBatch, photo: np.ndarray) -> Segmentation:
        maps: dict[str, Any] = {name: x[0].cpu().numpy() for name, x in vars(batch).items() if isinstance(x, Tensor)}
        return Segmentation(**maps, samples=batch.samples, image=photo, **self._legend())

    def _legend(self) -> dict[str, Any]:
        return {name: getattr(self.description, name) for name in ("classes", "colours", "calibration")}

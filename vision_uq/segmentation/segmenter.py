"""A trained segmentation model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self, overload

import torch
from torch import Tensor

from vision_uq.core.folds import Fold
from vision_uq.core.network import Network, build_network
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.predictor import Frames, Predictor, as_dataset, by_architecture, take_group
from vision_uq.core.sources import NetworkSource, SampleSource
from vision_uq.core.wrapped import WrappedSettings, device_of
from vision_uq.data.crops import Crops
from vision_uq.data.dataset import SEGMENTATION, Dataset
from vision_uq.data.hiding import hide_classes, with_classes
from vision_uq.data.masks import VOID
from vision_uq.data.pairs import has_labels, masked_frames
from vision_uq.data.photos import ImageSource
from vision_uq.data.preprocessing import Preprocessing, as_batch
from vision_uq.data.readers.labelling import stand_in_names
from vision_uq.data.unlabelled import Photos
from vision_uq.drawing.colours import Colour, class_colours
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.limits import check_samples
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.fitting import Calibrations, Calibrator
from vision_uq.segmentation.calibration.premise import Reference
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.inference.engine import SINGLE_PASS, Inference, Query
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.inspection.good_parts import GoodParts
from vision_uq.segmentation.maps import map_named
from vision_uq.segmentation.normalisation import check_normalisation
from vision_uq.segmentation.results import Segmentation
from vision_uq.segmentation.settings import ModelSettings, SegmentationCalibrationSettings, SkipDecoderSettings
from vision_uq.segmentation.unknown.detector import Detector
from vision_uq.segmentation.unknown.fitting import DetectorFitter
from vision_uq.segmentation.unknown.limits import Limits, UnknownCalibration, not_fitted
from vision_uq.segmentation.unknown.prototypes import Prototypes
from vision_uq.settings.commands import OVERLAP
from vision_uq.splits.manifest import Entry, entries_of
from vision_uq.splits.provenance import Provenance

# A tiled model learns what is familiar from about this many crops.
_FAMILIAR_CROPS = 120
_PROTOTYPES, _CALIBRATION_PROTOTYPES = "unknown.prototypes", "calibration.prototypes"
_GOOD_PARTS = "good_parts"


@dataclass(frozen=True)
class SegmenterDescription:
    """`fast_calibration` is for the statistics that `fast` takes at the decoder's stride, where those are others."""

    model: Annotated[ModelSettings | WrappedSettings, by_architecture(ModelSettings | WrappedSettings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    calibration: SegmentationCalibration | None = None
    fast_calibration: SegmentationCalibration | None = None
    unknown: UnknownCalibration | None = None
    # The `unit` and the `line_gains` of the good parts, if the model knows any.
    anomaly_unit: float | None = None
    line_gains: tuple[float, float] = (0.0, 0.0)

    @property
    def coarse_statistics(self) -> bool:
        """Whether the model takes its statistics at its decoder's stride even without `fast`."""
        return isinstance(self.model, SkipDecoderSettings) and self.model.coarse_statistics

    @property
    def limits(self) -> Limits | None:
        """The thresholds of `unknown` and `novelty`, or None before `fit_novelty`."""
        return self.unknown.limits if self.unknown else None


class Segmenter(Predictor):
    """Labels and per-pixel uncertainty for photos of any size.

    The network sees a photo at the size that it was trained at, and the statistics of its samples are scaled to the
    photo's own size. A model that was trained on crops is `tiled`: it works tile by tile, at the photo's own scale.

    Example:
        ```python
        model = vision_uq.load("runs/camvid/model.safetensors")
        result = model.predict("street.jpg")
        print(result.labels.shape, result.entropy.mean())
        ```
    """

    task = SEGMENTATION
    description: SegmenterDescription

    def __init__(
        self, description: SegmenterDescription, pretrained: bool = False, source: SampleSource | None = None
    ) -> None:
        if source is None:
            model, size = description.model, description.preprocessing.input_size
            assert not isinstance(model, WrappedSettings)
            build = partial(model.build, len(description.classes), size, pretrained)
            source = NetworkSource(build_network(build, model.members, model.learn_dropout))
        super().__init__(source, description, device_of(source.module))
        self._prototypes: Prototypes | None = None
        self._reference: Reference | None = None
        self._good_parts: GoodParts | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of their labels."""
        return self.description.classes

    @property
    def calibration(self) -> SegmentationCalibration | None:
        """The calibration that holds for this model's results, or None if it has none."""
        description = self.description
        return (description.fast_calibration if self.fast else None) or description.calibration

    @property
    def tiled(self) -> bool:
        """Whether the model was trained on crops, and so always predicts in tiles."""
        return self.description.preprocessing.tiled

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
        """Segment a photo, or each of a list of them.

        Args:
            image: A path, a PIL image, or a uint8 array that is RGB (H, W, 3) or grey (H, W).
            samples: The number of passes with dropout on.
            seed: It decides the dropout masks, so the same seed gives the same result.
            tolerance: Stop sampling early, once the standard error of every probability is under this.

        Returns:
            The result at the photo's own size, or a list of them.

        Raises:
            DataError: If a photo cannot be read.
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, tolerance) for item in image]
        return self._segment_photo(image, samples, seed, tolerance=tolerance)[0]  # type: ignore[arg-type]

    def predict_batch(self, images: Tensor, samples: int = 40, seed: int = 0) -> SegmentationBatch:
        """Segment a batch, and leave the results on the model's device.

        Args:
            images: RGB (B, 3, H, W), as uint8 or as floats in [0, 1].
            samples: As for `predict`.
            seed: As for `predict`.
        """
        check_samples(samples)
        return next(segment(self, images, [samples], seed))

    def predict_tiled(
        self, image: ImageSource, samples: int = 40, seed: int = 0, overlap: float = OVERLAP
    ) -> Segmentation:
        """Segment a large photo without shrinking it, in tiles of the size that the model was trained at.

        Use it where things in the photo are as many pixels large as they were to the model in training. A wrapped
        network without a size gets tiles of 512x512.

        Args:
            image: As for `predict`.
            samples: As for `predict`.
            seed: As for `predict`.
            overlap: The share of a side that neighbouring tiles have in common, from 0 to 0.75.
        """
        return self._segment_photo(image, samples, seed, overlap=overlap)[0]

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0) -> tuple[Segmentation, Segmentation]:
        """Show what sampling changes, for the price of one `predict`, whose arguments it takes.

        Returns:
            The sampled result, and that of one pass with dropout off.
        """
        single, sampled = self._segment_photo(image, samples, seed, with_single_pass=True)
        return sampled, single

    def fit_novelty(
        self, photos: Frames | Sequence[ImageSource] | str | os.PathLike[str], forget: bool = False
    ) -> None:
        """Learn what these photos look like, which gives results `unknown`, `novelty` and `familiar`.

        Training calls this itself. The labels do not change, and neither do the calibration and `within_calibration`:
        only `calibrate` extends the promises to a new site.

        Args:
            photos: The training photos, or those of a new site: all that they show counts as known from then on. They
                are a folder, a sequence of what `predict` takes, or labelled frames, whose void pixels are left out.
            forget: Start afresh. By default, what was known before stays known.

        Raises:
            DataError: If there are fewer than two photos.
        """
        intensity = self.description.trained_on.intensity
        samples = as_dataset(self, photos) if has_labels(photos) else Photos(photos, intensity)  # type: ignore[arg-type]
        void = samples.ignore_index if isinstance(samples, Dataset) else VOID
        crops_a_photo = min(4, 1 + _FAMILIAR_CROPS // max(1, len(samples)))
        seen = Crops(samples, self.description.preprocessing.scaled_size, crops_a_photo) if self.tiled else samples
        fitter = DetectorFitter(inference_of(self), self.description.coarse_statistics, self.device, seen, void)
        earlier = self.description.unknown
        self._prototypes, fitted = fitter.fit(
            (self._prototypes, earlier) if self._prototypes and earlier and not forget else None
        )
        self.description = replace(self.description, unknown=fitted)

    def _novelty_limit(self) -> NoveltyLimit:
        if self.description.limits is None:
            raise not_fitted()
        return self.description.limits.photos

    def _tensors(self) -> dict[str, Tensor]:
        own = {_PROTOTYPES: self._prototypes, _CALIBRATION_PROTOTYPES: self._reference and self._reference.prototypes}
        if self._good_parts:
            own |= {f"{_GOOD_PARTS}.{fold}": x for fold, x in self._good_parts.prototypes.items()}
        return super()._tensors() | {name: prototypes.vectors for name, prototypes in own.items() if prototypes}

    def _load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self._prototypes = Prototypes(tensors[_PROTOTYPES]) if self.description.unknown else None
        premise = self.description.calibration and self.description.calibration.premise
        if premise and premise.bandwidth:
            self._reference = Reference(Prototypes(tensors[_CALIBRATION_PROTOTYPES]), premise.bandwidth)
        if unit := self.description.anomaly_unit:
            by_fold = {int(fold): Prototypes(x) for fold, x in take_group(tensors, _GOOD_PARTS).items()}
            self._good_parts = GoodParts(by_fold, unit, self.description.line_gains)
        super()._load_tensors(tensors)

    def _set_good_parts(self, good_parts: GoodParts | None) -> None:
        """Before calibrating, since decisions are calibrated on the distance from them."""
        self._good_parts = good_parts
        self.description = replace(self.description, anomaly_unit=good_parts.unit if good_parts else None)
        if good_parts:
            self.description = replace(self.description, line_gains=good_parts.line_gains)

    def _without_fold(self, number: int, head: Network | None) -> Self:
        fold_model = super()._without_fold(number, head)
        fold_model._good_parts = self._good_parts and self._good_parts.without(number)
        return fold_model

    def _take_calibration(self, other: Predictor) -> None:
        assert isinstance(other, Segmenter)
        self._reference = other._reference
        super()._take_calibration(other)

    def _take_weights(self, other: Predictor) -> None:
        """Classes are matched by name. Those that the other model lacks keep their present weights."""
        assert isinstance(other, Segmenter)
        ours, weights = self.network.state_dict(), other.network.state_dict()
        for name in (name for name in ours.keys() & weights.keys() if name.split(".")[-2:-1] == ["classifier"]):
            rows = dict(zip(other.classes, weights[name], strict=True))
            weights[name] = torch.stack([rows.get(*pair) for pair in zip(self.classes, ours[name], strict=True)])
        self.network.load_state_dict(weights)

    def _adapted(self, data: Dataset) -> Dataset:
        """Masks that come with no names are taken to hold the model's classes, and its hidden classes are hidden."""
        trained_on = self.description.trained_on
        # Like the training masks, these come with no list of classes. They need not hold every one.
        names = trained_on.classes or tuple(stand_in_names(len(self.classes) + len(trained_on.hidden_classes)))
        fits = data.made_classes and len(data.classes) <= len(names) and (len(names) == 2 or not data.coding.translates)
        if fits and data.classes != self.classes:
            data = replace(data, classes=names, colours=class_colours(names))
        data = hide_classes(data, [name for name in trained_on.hidden_classes if name in data.classes])
        if set(data.classes) < set(self.classes):  # as where a later folder of the training data added a class
            data = with_classes(data, self.classes, self.description.colours)
        if data.classes != self.classes:
            raise DataError(
                f"The model's classes ({', '.join(self.classes)}) are not the data's ({', '.join(data.classes)}). "
                "If only the names differ, give the model's as data.classes."
            )
        return data

    def _segment_photo(
        self, image: ImageSource, samples: int, seed: int, with_single_pass: bool = False, **options: float | None
    ) -> list[Segmentation]:
        check_samples(samples)
        photo = self.read_photo(image)
        counts = [SINGLE_PASS, samples] if with_single_pass else [samples]
        results = segment(self, as_batch(photo), counts, seed, **options)
        return [Segmentation._of(result, photo, self.classes, self.description.colours) for result in results]

    def _from_pairs(self, pairs: Frames) -> Dataset:
        void = self.description.trained_on.ignore_index
        return masked_frames(pairs, self.classes, self.description.colours, VOID if void is None else void)

    def _fit_calibration(self, frames: Dataset, settings: SegmentationCalibrationSettings | None) -> Dataset:
        settings = settings or SegmentationCalibrationSettings()
        description = self.description
        if settings.abstain_by_class is None and description.calibration and description.calibration.abstain_by_class:
            settings = replace(settings, abstain_by_class=True)
        frames = frames.evenly(settings.frames)
        if isinstance(description.model, WrappedSettings):
            check_normalisation(inference_of(self), frames, self.device)
        calibrator = Calibrator(self.classes, description.coarse_statistics, settings, self.device, frames.group_count)
        calibrator.add(inference_of(self), frames)
        found = calibrator.fit()
        self._set_calibrations(found)
        unknown = description.unknown and replace(description.unknown, held_out=found.unknown)
        self.description = replace(self.description, unknown=unknown)
        return frames

    def _set_calibrations(self, found: Calibrations) -> None:
        self.description = replace(self.description, calibration=found.own, fast_calibration=found.fast)
        self._reference = found.reference


def inference_of(model: Segmenter) -> Inference:
    """The model as it is now, up to the step that applies its calibration."""
    preprocessing, fitted = model.description.preprocessing, model.description.unknown
    detector = None
    if model._prototypes and fitted:
        scale = (fitted.bandwidth, fitted.unit)
        detector = Detector(model._prototypes, *scale, fitted.least_content, fitted.weights, preprocessing.std)
    reference = model._reference if model.calibration else None
    classes = len(model.classes)
    return Inference(model.source, preprocessing, classes, detector, model._count, reference, model._good_parts)


def takes_coarse_statistics(model: Segmenter) -> bool:
    """`fast` does so too, unless that would void the model's only calibration."""
    description = model.description
    fast_is_safe = bool(description.fast_calibration) or not description.calibration
    return description.coarse_statistics or (model.fast and fast_is_safe)


def segment(
    model: Segmenter,
    images: Tensor,
    counts: Sequence[int],
    seed: int,
    overlap: float | None = None,
    tolerance: float | None = None,
) -> Iterator[SegmentationBatch]:
    """The result for images (B, 3, H, W) after each of the rising `counts` of samples, or of the `SINGLE_PASS`."""
    images = model._on_device(images)
    queries = [Query(count, takes_coarse_statistics(model), tolerance=tolerance) for count in counts]
    for count, estimate in zip(counts, inference_of(model).estimates(images, queries, seed, overlap), strict=True):
        yield finalise(estimate, images, model.calibration, model.description.limits, count == SINGLE_PASS)


def check_measure(model: Segmenter, name: str) -> None:
    """It is an error if the model's results have no map of this name."""
    if (entry := map_named(name)) not in inference_of(model).maps:
        raise entry.missing()


def cross_calibrate(
    model: Segmenter, folds: Sequence[Fold[Segmenter]], settings: SegmentationCalibrationSettings
) -> None:
    """Fit the calibration on the training frames, each scored by the model that was trained without its fold."""
    share = settings.frames / sum(fold.frames.group_count for fold in folds)
    chosen = [fold.frames.evenly(max(1, round(share * fold.frames.group_count))) for fold in folds]
    groups = sum(frames.group_count for frames in chosen)
    calibrator = Calibrator(model.classes, model.description.coarse_statistics, settings, model.device, groups)
    used: list[Entry] = []
    for fold, frames in zip(folds, chosen, strict=True):
        # The prototypes know every fold, so these frames can say nothing of the unknown.
        inference = replace(inference_of(fold.model), detector=None)
        calibrator.add(inference, frames, f"Calibrating on fold {fold.number + 1} of {len(folds)}")
        used += entries_of(frames)
    model._set_calibrations(calibrator.fit())
    model._set_manifest(model.description.trained_on.manifest.replacing("calibrated", used))

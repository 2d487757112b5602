"""A trained segmentation model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, overload

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.folds import Fold
from vision_uq.core.maps import UncertaintyMap
from vision_uq.core.network import build_network
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.predictor import Frames, Predictor, by_architecture
from vision_uq.core.prototypes import Prototypes
from vision_uq.core.sources import NetworkSource, SampleSource
from vision_uq.core.wrapped import WrappedSettings, device_of
from vision_uq.data.crops import Crops
from vision_uq.data.dataset import SEGMENTATION, Dataset
from vision_uq.data.hiding import hide_classes
from vision_uq.data.masks import VOID
from vision_uq.data.pairs import has_labels, masked_frames
from vision_uq.data.photos import ImageSource
from vision_uq.data.preprocessing import Preprocessing, as_batch
from vision_uq.data.readers.labelling import stand_in_names
from vision_uq.data.unlabelled import Photos
from vision_uq.drawing.colours import Colour, class_colours
from vision_uq.runtime.devices import fetch
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.limits import MOST_PROBABILITIES
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.segmentation.calibration import SegmentationCalibration
from vision_uq.segmentation.fitting import Calibrator
from vision_uq.segmentation.maps import MAPS, map_named
from vision_uq.segmentation.results import Segmentation, SegmentationBatch, map_fields
from vision_uq.segmentation.running import RunningSegmentation, summarise, with_unknown
from vision_uq.segmentation.settings import ModelSettings, SegmentationCalibrationSettings
from vision_uq.segmentation.tiled import RunningTiles
from vision_uq.segmentation.tiling import TiledSegmentation, Tiling, blend_tiles
from vision_uq.segmentation.unknown.content import content_of
from vision_uq.segmentation.unknown.detector import Detector, Sighting
from vision_uq.segmentation.unknown.fitting import Fitter
from vision_uq.segmentation.unknown.limits import Limits, UnknownCalibration, not_fitted
from vision_uq.settings.commands import OVERLAP
from vision_uq.splits.manifest import digests_of
from vision_uq.splits.provenance import Provenance

DEFAULT_TILE = (512, 512)
# A tiled model learns what is familiar from about this many crops.
_FAMILIAR_CROPS = 120
_PROTOTYPES = "unknown.prototypes"


@dataclass(frozen=True)
class SegmenterDescription:
    """`fast_calibration` is for the statistics that `fast` takes at the decoder's stride."""

    model: Annotated[ModelSettings | WrappedSettings, by_architecture(ModelSettings | WrappedSettings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    calibration: SegmentationCalibration | None = None
    fast_calibration: SegmentationCalibration | None = None
    unknown: UnknownCalibration | None = None


class Segmenter(Predictor):
    """Labels and per-pixel uncertainty for photos of any size.

    Statistics are taken at the size that the model was trained at, and then scaled to the photo's. A model that was
    trained on crops is `tiled`: it takes them tile by tile, at the photo's own scale.
    """

    task = SEGMENTATION
    description: SegmenterDescription

    def __init__(
        self, description: SegmenterDescription, pretrained: bool = False, source: SampleSource | None = None
    ) -> None:
        """Without a `source`, the network is built from the description."""
        if source is None:
            model, size = description.model, description.preprocessing.input_size
            assert not isinstance(model, WrappedSettings)
            build = partial(model.build, len(description.classes), size, pretrained)
            source = NetworkSource(build_network(build, model.members))
        super().__init__(source, description, device_of(source.module))
        self.prototypes: Prototypes | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.classes

    @property
    def calibration(self) -> SegmentationCalibration | None:
        """The one that holds for this model's results."""
        return self.description.fast_calibration if self.coarse else self.description.calibration

    @property
    def tiled(self) -> bool:
        return self.description.preprocessing.tiled

    @property
    def maps(self) -> list[UncertaintyMap]:
        """Those that its results have."""
        return [entry for entry in MAPS if entry.name != "unknown" or self.limits]

    @property
    def limits(self) -> Limits | None:
        """The thresholds of `unknown` and `novelty`, or None before `fit_novelty`."""
        return self.description.unknown.limits if self.description.unknown else None

    @property
    def detector(self) -> Detector | None:
        if not (self.prototypes and (fitted := self.description.unknown)):
            return None
        preprocessing = self.description.preprocessing
        return Detector(
            self.prototypes, fitted.bandwidth, fitted.unit, fitted.least_content, fitted.weights, preprocessing
        )

    @property
    def coarse(self) -> bool:
        """Whether statistics are taken at the logits' own size: with `fast`, unless that voids a calibration."""
        return self.fast and bool(self.description.fast_calibration or not self.description.calibration)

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
        """Segment a path, a PIL image, or a uint8 array that is RGB (H, W, 3) or grey. A list gives a list.

        With `tolerance`, sampling stops early once every probability's standard error is under it.
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, tolerance) for item in image]
        photo = self.read_photo(image)  # type: ignore[arg-type]
        if self.tiled:
            return self._in_tiles(photo, samples, seed, OVERLAP, tolerance)
        return self._as_result(self.start(as_batch(photo), seed).sample(samples, tolerance).result(), photo)

    def predict_batch(self, images: Tensor, samples: int = 40, seed: int = 0) -> SegmentationBatch:
        """Segment RGB images (B, 3, H, W), as uint8 or as floats in [0, 1]. The results stay on the device."""
        return self.start(images, seed).sample(samples).result()

    def predict_tiled(
        self, image: ImageSource, samples: int = 40, seed: int = 0, overlap: float = OVERLAP
    ) -> Segmentation:
        """Segment a large photo without shrinking it, in tiles of the training size that share `overlap` of a side.

        Use it where things in the photo are as many pixels large as they were to the model in training. A wrapped
        network without a size gets tiles of 512x512.
        """
        return self._in_tiles(self.read_photo(image), samples, seed, overlap)

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0) -> tuple[Segmentation, Segmentation]:
        """The sampled result, and that of one pass with dropout off, for the price of one trunk."""
        single, sampled = self.progression(image, [samples], seed)
        return sampled, single

    def progression(self, image: ImageSource, counts: Sequence[int], seed: int = 0) -> Iterator[Segmentation]:
        """The result of one pass with dropout off, and then that after each of a rising list of sample counts."""
        photo = self.read_photo(image)
        running = self.start(as_batch(photo), seed)
        running.check(counts[-1])
        yield self._as_result(running.single_pass().result(), photo)
        for count in counts:
            yield self._as_result(running.advance(count).result(), photo)

    def start(self, images: Tensor, seed: int = 0) -> RunningSegmentation | RunningTiles:
        """Run the trunk on images as for `predict_batch`, and leave the samples to be drawn."""
        images = self._on_device(images)
        self.check_pixels(images[:, 0].numel())
        content = content_of(images) if self.calibration and self.calibration.quality else None
        if not self.tiled:
            return self._start_whole(images, seed, content)
        tiling = Tiling(images.shape[2:], self.description.preprocessing.scaled_size)
        return RunningTiles(tiling, [self._start_whole(tile, seed) for tile in tiling.cut(images)], content)

    def cross_calibrate(self, folds: Sequence["Fold[Segmenter]"], settings: SegmentationCalibrationSettings) -> None:
        """Fit the calibration on the training frames, each scored by the twin that was trained without its fold."""
        # The prototypes know every fold, so these frames can say nothing of the unknown.
        calibrator = Calibrator(self.description.preprocessing, None, self.classes, settings, self.device)
        share, used = settings.frames / sum(len(fold.frames) for fold in folds), list[str]()
        for fold in folds:
            frames = _evenly(fold.frames, max(1, round(share * len(fold.frames))))
            calibrator.add(fold.model.source, frames, f"Calibrating on fold {fold.number + 1} of {len(folds)}")
            used += digests_of(frames)
        found = calibrator.fit()
        self.description = replace(self.description, calibration=found.full, fast_calibration=found.fast)
        self._set_manifest(self.description.trained_on.manifest.replacing("calibrated", used))

    def fit_novelty(
        self, photos: Frames | Sequence[ImageSource] | str | os.PathLike[str], forget: bool = False
    ) -> None:
        """Learn what these photos look like, which gives results `unknown`, `novelty` and `familiar`.

        They are a folder, a sequence of what `predict` takes, or labelled frames, whose void pixels are then left out.
        Give the training photos, or those of a new site: all that they show counts as known from then on. So does
        what was known before, unless `forget` is set. Training calls this itself. The labels do not change.
        """
        samples = self.as_dataset(photos) if has_labels(photos) else Photos(photos, self.intensity)  # type: ignore[arg-type]
        void = samples.ignore_index if isinstance(samples, Dataset) else VOID
        preprocessing, each = self.description.preprocessing, min(4, 1 + _FAMILIAR_CROPS // max(1, len(samples)))
        seen = Crops(samples, preprocessing.scaled_size, each) if self.tiled else samples
        fitter = Fitter(self.source, preprocessing, self.device, seen, void)
        earlier = self.description.unknown
        self.prototypes, fitted = fitter.fit(
            (self.prototypes, earlier) if self.prototypes and earlier and not forget else None
        )
        self.description = replace(self.description, unknown=fitted)

    def novelty_limit(self) -> NoveltyLimit:
        if self.limits is None:
            raise not_fitted()
        return self.limits.photos

    def check_measure(self, name: str) -> None:
        """It is an error if the results have no map of this name."""
        if map_named(name) not in self.maps:
            raise not_fitted()

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | ({_PROTOTYPES: self.prototypes.vectors} if self.prototypes else {})

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.prototypes = Prototypes(tensors[_PROTOTYPES]) if self.description.unknown else None
        super().load_tensors(tensors)

    def take_weights(self, other: Predictor) -> None:
        """Classes are matched by name. Those that the other model lacks keep their present weights."""
        assert isinstance(other, Segmenter)
        ours, weights = self.network.state_dict(), other.network.state_dict()
        for name in (name for name in ours.keys() & weights.keys() if name.split(".")[-2:-1] == ["classifier"]):
            rows = dict(zip(other.classes, weights[name], strict=True))
            weights[name] = torch.stack([rows.get(*pair) for pair in zip(self.classes, ours[name], strict=True)])
        self.network.load_state_dict(weights)

    def as_dataset(self, frames: Frames) -> Dataset:
        """Masks that come with no names are taken to hold the model's classes, and its hidden classes are hidden."""
        data, trained_on = super().as_dataset(frames), self.description.trained_on
        # Like the training masks, these come with no list of classes. They need not hold every one.
        names = trained_on.classes or tuple(stand_in_names(len(self.classes) + len(trained_on.hidden_classes)))
        fits = data.made_classes and len(data.classes) <= len(names) and (len(names) == 2 or not data.coding.translates)
        if fits and data.classes != self.classes:
            data = replace(data, classes=names, colours=class_colours(names))
        data = hide_classes(data, [name for name in trained_on.hidden_classes if name in data.classes])
        self.check_classes(data)
        return data

    def check_classes(self, data: Dataset) -> None:
        """It is an error if the data's classes are not the model's."""
        if data.classes != self.classes:
            raise DataError(
                f"The model's classes ({', '.join(self.classes)}) are not the data's ({', '.join(data.classes)}). "
                "If only the names differ, give the model's as data.classes."
            )

    def check_pixels(self, pixels: int) -> None:
        """It is an error if the result for this many pixels would be over the limit."""
        if (count := pixels * len(self.classes)) > MOST_PROBABILITIES:
            raise DataError(
                f"The result would hold {count:,} probabilities, and the limit is {MOST_PROBABILITIES:,}. Give fewer "
                "or smaller images."
            )

    def summarise(
        self, found: Classification, images: Tensor, single_pass: bool = False, features: Features | None = None
    ) -> SegmentationBatch:
        """Scale the samples' statistics to the size of their images (B, 3, H, W), and calibrate them."""
        result, detector = (
            summarise(found, features or {}, images.shape[2:], self.calibration, single_pass),
            self.detector,
        )
        result = replace(result, content=content_of(images))
        if not (detector and features and EMBEDDING in features):
            return result
        sighting = Sighting(detector, images, self.description.preprocessing(images), features[EMBEDDING])
        return with_unknown(result, found, sighting, self.limits)

    def _start_whole(self, images: Tensor, seed: int, content: Tensor | None = None) -> RunningSegmentation:
        inputs = self.description.preprocessing(images)
        size = None if self.coarse else (inputs.shape[2], inputs.shape[3])
        samples = self.source.start(inputs, embed=bool(detector := self.detector))
        sighting = Sighting(detector, images, inputs, samples.features[EMBEDDING]) if detector else None
        return RunningSegmentation(
            samples, seed, size, images.shape[2:], self.calibration, self._count, sighting, self.limits, content
        )

    def _in_tiles(
        self, photo: np.ndarray, samples: int, seed: int, overlap: float, tolerance: float | None = None
    ) -> Segmentation:
        def segment(tile: Tensor) -> SegmentationBatch:
            return self._start_whole(self._on_device(tile), seed).sample(samples, tolerance).result()

        self.check_pixels(photo.shape[0] * photo.shape[1])
        found = blend_tiles(photo, self.description.preprocessing.size or DEFAULT_TILE, overlap, segment)
        return TiledSegmentation(**found, image=photo, **self._legend())

    def _from_pairs(self, pairs: Frames) -> Dataset:
        void = self.description.trained_on.ignore_index
        return masked_frames(pairs, self.classes, self.description.colours, VOID if void is None else void)

    def _fit_calibration(self, frames: Dataset, settings: SegmentationCalibrationSettings | None) -> Dataset:
        settings, description = settings or SegmentationCalibrationSettings(), self.description
        if description.calibration and description.calibration.abstain_by_class:
            settings = replace(settings, abstain_by_class=True)
        calibrator = Calibrator(description.preprocessing, self.detector, self.classes, settings, self.device)
        calibrator.add(self.source, frames := _evenly(frames, settings.frames))
        found = calibrator.fit()
        model, unknown = description.model, description.unknown and replace(description.unknown, held_out=found.unknown)
        if isinstance(model, WrappedSettings):
            model = replace(model, usual_size=found.usual_size)
        self.description = replace(
            description, model=model, calibration=found.full, fast_calibration=found.fast, unknown=unknown
        )
        return frames

    def _as_result(self, batch: SegmentationBatch, photo: np.ndarray) -> Segmentation:
        fields = {name: getattr(batch, name) for name in ("labels", "probabilities", "raw_probabilities")}
        novelty = {"novelty": batch.novelty} if batch.limits else {}
        arrays = {name: x[0].numpy() for name, x in fetch(fields | batch.maps | novelty)().items()}
        own: dict[str, Any] = {name: arrays.pop(name) for name in fields}
        own["photo_novelty"] = float(arrays.pop("novelty")) if novelty else None
        return Segmentation(**own, **map_fields(arrays), samples=batch.samples, image=photo, **self._legend())

    def _legend(self) -> dict[str, Any]:
        names = {"classes": self.classes, "colours": self.description.colours}
        return names | {"calibration": self.calibration, "limits": self.limits}


def _evenly(frames: Dataset, most: int) -> Dataset:
    chosen = np.linspace(0, len(frames) - 1, min(len(frames), most)).round().astype(int)
    return frames.with_frames(frames.frames[index] for index in chosen)

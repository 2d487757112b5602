"""What a Segmenter returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from vision_uq.drawing.colours import Colour
from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.calibration import SegmentationCalibration, not_calibrated
from vision_uq.segmentation.levels import USUAL_LEVEL
from vision_uq.segmentation.maps.mutual_information import regional
from vision_uq.segmentation.pictures import UNKNOWN_MASK, Pictures
from vision_uq.segmentation.quality.calibration import Assessment
from vision_uq.segmentation.quality.sums import ClassSums
from vision_uq.segmentation.unknown.content import content_of_photo
from vision_uq.segmentation.unknown.limits import Limits, not_fitted
from vision_uq.segmentation.unknown.objects import UnknownObject, objects_in
from vision_uq.settings.commands import FALSE_ALARMS

Array = TypeVar("Array", np.ndarray, Tensor)
# These maps are fields of a result. Any other that `MAPS` lists is in `other_maps`, and is an attribute as well.
_FIELDS = ("entropy", "mutual_information", "variance")
# Whole-image arithmetic goes through this many rows at a time, so that it makes no large copy.
STRIP = 64


def strips(height: int) -> list[slice]:
    return [slice(top, top + STRIP) for top in range(0, height, STRIP)]


def map_fields(maps: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that give a result these maps."""
    others = {name: x for name, x in maps.items() if name not in _FIELDS}
    return {name: maps[name] for name in _FIELDS} | {"other_maps": others}


class _WithMaps(Generic[Array]):
    other_maps: Mapping[str, Array]
    limits: Limits | None
    calibration: SegmentationCalibration | None

    @property
    def unknown(self) -> Array:
        """How unlike anything taught each pixel is: float32 (H, W), at least 0. About 1% of known pixels pass 1."""
        self._limits()
        return self.other_maps["unknown"]

    def unknown_mask(self, false_alarms: float = FALSE_ALARMS) -> Array:
        """The unknown pixels, boolean (H, W).

        Over photos that are like the training data, it flags `false_alarms` of the known pixels, or fewer. In an
        unfamiliar photo it flags many more.
        """
        return self.unknown > self._limits().threshold(false_alarms)

    def _limits(self) -> Limits:
        if self.limits is None:
            raise not_fitted()
        return self.limits

    def _calibration(self) -> SegmentationCalibration:
        if self.calibration is None:
            raise not_calibrated()
        return self.calibration

    @property
    def maps(self) -> dict[str, Array]:
        """Every uncertainty map, by name."""
        return {name: getattr(self, name) for name in _FIELDS} | dict(self.other_maps)

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("other_maps", ()):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return self.other_maps[name]


@dataclass(frozen=True, eq=False)
class SegmentationBatch(_WithMaps[Tensor]):
    """The fields of `Segmentation` as tensors on the model's device, with the batch first."""

    labels: Tensor
    probabilities: Tensor
    raw_probabilities: Tensor
    entropy: Tensor
    mutual_information: Tensor
    variance: Tensor
    samples: int
    other_maps: Mapping[str, Tensor] = field(default_factory=dict)
    limits: Limits | None = None
    photo_novelty: Tensor | None = None
    calibration: SegmentationCalibration | None = None
    # (B, 3), by which a blank frame is known.
    content: Tensor | None = None

    @property
    def expected_dice(self) -> Tensor:
        return self.assessment.dice

    @property
    def expected_quality(self) -> Tensor:
        return self.assessment.quality

    @property
    def assessment(self) -> Assessment:
        """The expected Dice and the area intervals of all classes."""
        if "_assessment" not in vars(self):
            quality = self._calibration().quality_for(self.samples)
            sums = ClassSums.of(self.raw_probabilities, self.labels, self.mutual_information)
            vars(self)["_assessment"] = quality.assess(sums, self.samples, self.content)
        return vars(self)["_assessment"]

    def classes_from(self, thresholds: np.ndarray) -> Tensor:
        """Boolean (B, C, H, W): each pixel's label, and each class whose raw probability reaches its threshold (C,)."""
        raw = self.raw_probabilities
        least = to_device(torch.tensor(thresholds.tolist()), raw.device)[:, None, None]
        return (raw >= least) | (self.labels[:, None] == torch.arange(len(least), device=raw.device)[:, None, None])

    def abstain(self, error_rate: float = 0.02, by_class: bool | None = None) -> Tensor:
        thresholds = torch.tensor(self._calibration().keep_thresholds(error_rate, by_class).tolist())
        return self.raw_probabilities.amax(dim=1) < to_device(thresholds, self.labels.device)[self.labels]

    @property
    def novelty(self) -> Tensor:
        if self.photo_novelty is None:
            raise not_fitted()
        return self.photo_novelty

    @property
    def familiar(self) -> Tensor:
        return self.novelty <= self._limits().photos.threshold

    @property
    def score(self) -> Tensor:
        return self.entropy.mean(dim=(1, 2)) / math.log(self.probabilities.shape[1])


@dataclass(frozen=True, eq=False)
class Segmentation(_WithMaps[np.ndarray]):
    """One image's result, at the image's own size.

    `labels` (H, W) index `classes`. `probabilities` (C, H, W) are calibrated where the model holds a calibration;
    `raw_probabilities`, the samples' mean, never are. `entropy` (total uncertainty) and `mutual_information` (the
    model's share) are (H, W), in nats. `variance` (H, W) is that of the probabilities, averaged over classes.
    """

    labels: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    raw_probabilities: np.ndarray = field(repr=False)
    entropy: np.ndarray = field(repr=False)
    mutual_information: np.ndarray = field(repr=False)
    variance: np.ndarray = field(repr=False)
    samples: int
    image: np.ndarray = field(repr=False)
    classes: tuple[str, ...]
    colours: tuple[Colour, ...] = field(repr=False)
    calibration: SegmentationCalibration | None = field(default=None, repr=False)
    other_maps: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    limits: Limits | None = field(default=None, repr=False)
    photo_novelty: float | None = field(default=None, repr=False)

    @property
    def novelty(self) -> float:
        """How strange the whole photo is: its patches' mean cosine distance from what was taught, from 0 to 2.

        A blank, saturated or noise frame has 2.
        """
        if self.photo_novelty is None:
            raise not_fitted()
        return self.photo_novelty

    @property
    def familiar(self) -> bool:
        """Whether `novelty` is usual. That is so for 95% or more of the photos that are like the training data."""
        return self.novelty <= self._limits().photos.threshold

    def unknown_objects(self, false_alarms: float = FALSE_ALARMS, min_area: int | None = None) -> list[UnknownObject]:
        """The connected regions of `unknown_mask`, with the largest and least known first.

        Those under `min_area` pixels are left out. The default is 1/2000 of the photo.
        """
        return objects_in(self.unknown_mask(false_alarms), self.unknown, min_area)

    @property
    def score(self) -> float:
        """For the whole image, in [0, 1] and higher for less sure: the mean entropy, as a share of the largest."""
        return float(self.entropy.mean()) / math.log(len(self.classes))

    @property
    def expected_dice(self) -> np.ndarray:
        """The Dice that each class's mask is expected to have: (C,), in [0, 1]. A class rightly absent counts as 1.

        It is an estimate, for photos that are like the calibration frames. A blank frame has 0 throughout.
        """
        return self._assessment.dice[0].numpy().copy()

    @property
    def expected_quality(self) -> float:
        """The expected mean Dice of the classes that are present, background aside: in [0, 1], and 0 if blank.

        Where no class is predicted, it is the probability that none was missed.
        """
        return float(self._assessment.quality)

    def area_interval(self, name: str | int, level: float = USUAL_LEVEL) -> tuple[float, float]:
        """(low, high) in pixels, for the class with this name or index. It always holds the predicted area.

        It holds the true area for at least `level` of the images that are like the calibration frames.
        """
        low, high = self._assessment.area_intervals(level)[0, _index_of(name, self.classes)].tolist()
        return low, high

    def recall_mask(self, name: str | int, level: float = USUAL_LEVEL) -> np.ndarray:
        """Where the class with this name or index may be: boolean (H, W), with all pixels that have it as their label.

        On average over images that are like the calibration frames, it holds at least `level` of the class's true
        pixels. It does not do so for each image. Too few calibration frames with the class is an error.
        """
        index = _index_of(name, self.classes)
        threshold = self._calibration().recall_threshold(level, index, self.classes[index])
        return (self.raw_probabilities[index] >= np.float64(threshold)) | (self.labels == index)

    @cached_property
    def _assessment(self) -> Assessment:
        quality, maps = self._calibration().quality_for(self.samples), (self.labels, self.mutual_information)
        parts = (
            ClassSums.of(*(torch.tensor(x[None, ..., rows, :]) for x in (self.raw_probabilities, *maps)))
            for rows in strips(len(self.labels))
        )
        return quality.assess(sum(parts, next(parts)), self.samples, content_of_photo(self.image))

    @property
    def regional_information(self) -> np.ndarray:
        """The mutual information averaged around each pixel, (H, W) in nats. It is for finding unknown things.

        Every edge between known classes is a thin unsure line. The blur fades those, and leaves unsure areas.
        """
        return regional(torch.tensor(self.mutual_information)[None])[0].numpy()

    def prediction_set(self, level: float = 0.95, by_class: bool = False) -> np.ndarray:
        """The classes that each pixel may be: boolean (C, H, W). A set always holds the pixel's label.

        On average over images that are like the calibration frames, at least `level` of an image's pixels have their
        true class in their set. With `by_class`, that holds for the pixels of each class, which protects rare ones.
        It does not hold for each pixel, nor for each image. Too few calibration frames for `level` is an error.
        """
        thresholds = self._calibration().set_thresholds(level, self.classes, by_class)
        sets = self.raw_probabilities >= thresholds[:, None, None]
        np.put_along_axis(sets, self.labels[None], True, axis=0)
        return sets

    def abstain(self, error_rate: float = 0.02, by_class: bool | None = None) -> np.ndarray:
        """The pixels to distrust, boolean (H, W), so that about `error_rate` of the others are wrong.

        That was the rate over the calibration frames. It is an estimate, without the guarantee that sets have. With
        `by_class`, it is the rate among the pixels of each label, so that a large background hides no small class. The
        default is the model's own, from `calibration.abstain_by_class`.
        """
        thresholds = self._calibration().keep_thresholds(error_rate, by_class)
        return self.raw_probabilities.max(axis=0) < thresholds[self.labels]

    def overlay(self, false_alarms: float | None = FALSE_ALARMS) -> np.ndarray:
        """The labels' colours over the photo: RGB uint8 (H, W, 3). Unknown objects are striped, unless that is None."""
        return self._pictures(false_alarms).overlay()

    def heat_map(self, measure: str = "entropy") -> np.ndarray:
        """One of the uncertainty maps as RGB uint8 (H, W, 3), on a scale that is the same for every image."""
        return self._pictures(None).heat_map(measure)

    def panel(self, measure: str = "entropy", false_alarms: float | None = FALSE_ALARMS) -> np.ndarray:
        """Photo, `overlay` and heat map side by side, with legend and colour bar: RGB uint8."""
        return self._pictures(false_alarms).panel(measure)

    def _pictures(self, false_alarms: float | None) -> Pictures:
        marked = {UNKNOWN_MASK: self.unknown_mask(false_alarms)} if self.limits and false_alarms is not None else {}
        return Pictures(self.image, self.labels, self.maps | marked, self.classes, self.colours)


def _index_of(name: str | int, classes: Sequence[str]) -> int:
    if isinstance(name, str) and name in classes:
        return classes.index(name)
    if isinstance(name, int | np.integer) and 0 <= name < len(classes):
        return int(name)
    raise ConfigError(f"The model has no class {name!r}. Give one of {', '.join(classes)}, or its index.")

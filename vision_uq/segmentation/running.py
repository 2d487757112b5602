"""From a batch's samples to its maps, at the photos' size and on the device."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from torch import Tensor

from vision_uq.core.maps import ProbabilityMap, SampledMap
from vision_uq.runtime.errors import warn
from vision_uq.sampling.moments import ClassMoments
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import Samples
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation.calibration import SegmentationCalibration, temper
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.results import SegmentationBatch, map_fields
from vision_uq.segmentation.unknown.detector import Sighting
from vision_uq.segmentation.unknown.limits import Limits


class RunningSegmentation:
    """The statistics of the samples so far. They are taken at `size`, or at the logits' own if that is None."""

    def __init__(
        self,
        samples: Samples,
        seed: int,
        size: tuple[int, int] | None,
        photo_size: tuple[int, ...],
        calibration: SegmentationCalibration | None,
        count: Callable[[Samples, int], int],
        sighting: Sighting | None,
        limits: Limits | None,
        content: Tensor | None = None,
    ) -> None:
        self._samples, self._seed, self._size, self._photo_size = samples, seed, size, photo_size
        self._calibration, self._count, self._sighting, self._limits = calibration, count, sighting, limits
        self._moments, self._single, self._content = self._new_moments(), False, content

    @property
    def temperature(self) -> float | None:
        return temperature_of(self._calibration, self._single)

    def check(self, wanted: int) -> int:
        """How many samples there will be where `wanted` are asked for. Far fewer than in calibration is a warning."""
        count, calibration = self._count(self._samples, wanted), self._calibration
        if calibration and count < calibration.samples / 4:
            warn(f"Calibration used {calibration.samples} samples. With only {count}, it holds only roughly.")
        return count

    def advance(self, count: int, tolerance: float | None = None) -> Self:
        """Draw samples until there are `count`."""
        self._samples.fold(self._moments, count, self._seed, tolerance)
        return self

    def sample(self, wanted: int, tolerance: float | None = None) -> Self:
        return self.advance(self.check(wanted), tolerance)

    def single_pass(self) -> "RunningSegmentation":
        """The same for one pass with dropout off."""
        single = copy.copy(self)
        single._moments, single._single = self._new_moments(), True
        single._moments.add(self._samples.single_pass().unsqueeze(0))
        return single

    def raw_probabilities(self) -> Tensor:
        """(B, C, H, W), for less than a whole result costs. Later samples may overwrite them."""
        return scale_maps(self._moments.mean(), self._photo_size)

    def result(self) -> SegmentationBatch:
        found = self._moments.result()
        result = summarise(found, self._samples.features, self._photo_size, self._calibration, self._single)
        return with_unknown(replace(result, content=self._content), found, self._sighting, self._limits)

    def _new_moments(self) -> ClassMoments:
        return ClassMoments(size=self._size, scratch_bytes=self._samples.scratch_bytes)


def summarise(
    found: Classification,
    features: Features,
    size: tuple[int, ...],
    calibration: SegmentationCalibration | None,
    single_pass: bool,
) -> SegmentationBatch:
    """Scale the samples' statistics to `size` (H, W), compute every map, and calibrate the probabilities."""
    raw, maps = scale_maps(found.probabilities, size), {}
    for entry in MAPS:
        if isinstance(entry, ProbabilityMap):
            maps[entry.name] = entry.compute(raw)
        elif isinstance(entry, SampledMap):
            maps[entry.name] = scale_maps(entry.compute(found, features)[:, None], size)[:, 0]
    labels = raw.max(dim=1).indices  # many times faster than argmax on a CPU
    probabilities = temper(raw, temperature) if (temperature := temperature_of(calibration, single_pass)) else raw
    return SegmentationBatch(
        labels, probabilities, raw, samples=found.samples, calibration=calibration, **map_fields(maps)
    )


def temperature_of(calibration: SegmentationCalibration | None, single_pass: bool) -> float | None:
    if calibration is None:
        return None
    return calibration.single_pass_temperature if single_pass else calibration.temperature


def with_unknown(
    result: SegmentationBatch, found: Classification, sighting: Sighting | None, limits: Limits | None
) -> SegmentationBatch:
    if sighting is None:
        return result
    maps = {**result.other_maps, "unknown": sighting.unknown(found, result.labels.shape[1:])}
    return replace(result, other_maps=maps, limits=limits, photo_novelty=sighting.novelty)

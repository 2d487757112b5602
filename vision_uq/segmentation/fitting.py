"""Running segmenters over labelled frames that they were not trained on, to fit the calibrations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vision_uq.core.pipeline import batches
from vision_uq.core.sources import SampleSource
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.background import read_ahead
from vision_uq.sampling.moments import ClassMoments
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation.calibration import Evidence, SegmentationCalibration
from vision_uq.segmentation.metrics import Truth
from vision_uq.segmentation.quality.calibration import QualityTally
from vision_uq.segmentation.settings import SegmentationCalibrationSettings
from vision_uq.segmentation.tiling import Tiling
from vision_uq.segmentation.unknown.content import content_of
from vision_uq.segmentation.unknown.detector import Detector, Sighting
from vision_uq.segmentation.unknown.limits import Limits, LimitsTally

# Statistics are taken at the input's size, and for `fast` at the logits' own.
_FULL, _FAST = "full", "fast"


@dataclass(frozen=True)
class Calibrations:
    """For statistics at the input's size and at the logits' own; the commonest (height, width) of the inputs."""

    full: SegmentationCalibration
    fast: SegmentationCalibration
    usual_size: tuple[int, int]
    unknown: Limits | None


class Calibrator:
    """Gathers what frames say of the sources that score them. All calibrations come from one set of samples."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        detector: Detector | None,
        classes: Sequence[str],
        settings: SegmentationCalibrationSettings,
        device: torch.device,
    ) -> None:
        self._preprocessing, self._detector, self._settings, self._device = preprocessing, detector, settings, device
        self._evidence: dict[str, Evidence] = {}
        self._quality = {kind: (QualityTally(classes), QualityTally(classes)) for kind in (_FULL, _FAST)}
        self._sizes, self._unknown, self._count = Counter[tuple[int, int]](), LimitsTally(), settings.samples
        self._novelty: list[Tensor] = []

    def add(self, source: SampleSource, frames: Dataset, title: str = "Calibrating") -> None:
        # The model says nothing finer than its own size, and a huge photo must not end a finished training.
        for batch in batches(map(self._preprocessing.shrink_sample, read_ahead(frames, title)), self._device):
            images, truth = batch.images, Truth.of(batch.stacked("mask"), frames.ignore_index)
            found, content, self._novelty = {}, content_of(images), []
            if self._preprocessing.tiled:
                tiling = Tiling(images.shape[2:], self._preprocessing.scaled_size)
                found = tiling.blend(self._maps(source, tile) for tile in tiling.cut(images))
            else:
                found = self._maps(source, images)
            if self._detector:
                self._unknown.add(found["unknown"], truth.known, torch.stack(self._novelty).median(dim=0).values)
            for kind in (kind for kind in (_FULL, _FAST) if kind in found):
                sampled, single = found[kind], found[f"{kind} single"]
                for served in [kind] if _FAST in found else [_FULL, _FAST]:
                    self._quality[served][0].add(sampled, found[f"{kind} information"], truth, content)
                    self._quality[served][1].add(single, None, truth, content)
                for sample, mean, one in zip(batch.samples, sampled, single, strict=True):
                    assert sample.mask is not None
                    evidence = Evidence.of_image(mean, one, sample.mask, frames.ignore_index)
                    for served in [kind] if _FAST in found else [_FULL, _FAST]:
                        earlier = self._evidence.get(served)
                        self._evidence[served] = earlier + evidence if earlier else evidence

    def fit(self) -> Calibrations:
        full, fast = (
            replace(
                SegmentationCalibration.fit([self._evidence[kind]], self._count),
                abstain_by_class=self._settings.abstain_by_class,
                quality=self._quality[kind][0].fit(self._count),
                single_pass_quality=self._quality[kind][1].fit(1),
            )
            for kind in (_FULL, _FAST)
        )
        unknown = self._unknown.limits() if self._detector else None
        return Calibrations(full, fast, self._sizes.most_common(1)[0][0], unknown)

    def _maps(self, source: SampleSource, images: Tensor) -> dict[str, Tensor]:
        """At the images' size, for each kind of statistics: the mean, its mutual information, and the single pass."""
        inputs, photo_size = self._preprocessing(images), images.shape[2:]
        samples, size = source.start(inputs, embed=bool(self._detector)), (inputs.shape[2], inputs.shape[3])
        self._sizes[size] += len(inputs)
        self._count, single_pass = samples.count(self._settings.samples), samples.single_pass().unsqueeze(0)
        # Where the logits have the input's size, the two kinds of statistics are one.
        kinds = {_FULL: size} | ({} if single_pass.shape[3:] == size else {_FAST: None})
        sampled, single = (
            {kind: ClassMoments(size=x, scratch_bytes=samples.scratch_bytes) for kind, x in kinds.items()}
            for _ in range(2)
        )
        for chunk in samples.draws(range(self._count), seed=0):
            for moments in sampled.values():
                moments.add(chunk)
        maps = {}
        for kind in kinds:
            single[kind].add(single_pass)
            found = sampled[kind].result()
            maps[kind] = scale_maps(found.probabilities, photo_size)
            maps[f"{kind} information"] = scale_maps(found.mutual_information[:, None], photo_size)[:, 0]
            maps[f"{kind} single"] = scale_maps(single[kind].mean(), photo_size)
            if self._detector and kind == _FULL:
                sighting = Sighting(self._detector, images, inputs, samples.features[EMBEDDING])
                maps["unknown"] = sighting.unknown(found, photo_size)
                self._novelty.append(sighting.novelty)
        return maps

"""Learning what a segmenter's photos look like, without any example of an unknown."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.core.novelty import NoveltyLimit, folds_of
from vision_uq.core.pipeline import Batch, batches
from vision_uq.data.dataset import Sample
from vision_uq.data.spacing import evenly_spaced
from vision_uq.runtime.background import Indexed, in_threads
from vision_uq.runtime.devices import fetch, to_device
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.progress import track
from vision_uq.sampling.samples import EMBEDDING, Samples
from vision_uq.segmentation.inference.engine import Inference, Query
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.unknown.content import content_of, least_content
from vision_uq.segmentation.unknown.detector import Detector
from vision_uq.segmentation.unknown.limits import RATES, Limits, LimitsTally, MapWeights, UnknownCalibration
from vision_uq.segmentation.unknown.prototypes import Prototypes

# Fitting reads this many of the photos, evenly spaced, and clusters this many of their patches.
MOST_PHOTOS, PATCHES = 200, 24_000
# This many photos are sampled as well, for the thresholds of the map.
SAMPLED_PHOTOS, SAMPLES = 40, 8
# The bandwidth, as a share of the usual distance from a new patch to its nearest prototype.
BANDWIDTH = 0.45
WEIGHTS = MapWeights(entropy=0.15, information=1.0, scene=0.5)
# The map is 1 at the threshold for this share of false alarms.
UNIT_RATE = 0.01
# One long run can hold all of a condition, such as dusk, which would then look new and loosen every limit.
_RUNS_A_FOLD = 2
# A patch counts where this share of it is labelled.
_LABELLED = 0.9
_PATCHES_FOR_NOVELTY = 128
# Distances below this are the rounding of 16-bit embeddings.
ROUNDING = 1e-4


class NothingToFit(DataError):
    pass


@dataclass(frozen=True)
class _Patches:
    """Of one photo, on the host: a draw from its `labelled` patches (N, D), one from `every` patch, and its content."""

    labelled: Tensor
    every: Tensor
    content: Tensor


@dataclass(frozen=True)
class DetectorFitter:
    """A photo's `mask`, where it has one, leaves out the pixels that are `void`. `coarse` is as in `Query`."""

    inference: Inference
    coarse: bool
    device: torch.device
    photos: Indexed[Sample]
    void: int

    def fit(self, earlier: tuple[Prototypes, UnknownCalibration] | None) -> tuple[Prototypes, UnknownCalibration]:
        """What was known `earlier` stays known."""
        chosen = _evenly(range(len(self.photos)), MOST_PHOTOS)
        drawn = dict(zip(chosen, self._patches(chosen), strict=True))
        drawn = {index: x for index, x in drawn.items() if len(x.labelled)}
        if len(drawn) < 2:
            raise NothingToFit(f"Novelty needs at least 2 photos that are not void, and there are {len(drawn)}.")
        folds = dict(zip(drawn, folds_of(len(drawn), _RUNS_A_FOLD).tolist(), strict=True))

        def prototypes(without: int | None) -> Prototypes:
            found = Prototypes.fit(torch.cat([x.labelled for index, x in drawn.items() if folds[index] != without]))
            return earlier[0] + found if earlier else found

        others = [prototypes(fold) for fold in track(range(max(folds.values()) + 1), "Clustering the patches")]
        content = least_content(torch.stack([x.content for x in drawn.values()]))
        if earlier:
            bandwidth, unit = earlier[1].bandwidth, earlier[1].unit
            content = tuple(map(min, content, earlier[1].least_content))  # type: ignore[assignment]
        else:
            nearest = [others[folds[index]].distances(x.labelled.float()).amin(dim=1) for index, x in drawn.items()]
            bandwidth, unit = max(ROUNDING, BANDWIDTH * float(torch.cat(nearest).mean())), 1.0
        weights = earlier[1].weights if earlier else WEIGHTS
        detectors = {
            index: Detector(others[folds[index]], bandwidth, unit, content, weights, self.inference.preprocessing.std)
            for index in drawn
        }
        thresholds = self._thresholds(detectors)
        if not earlier:
            unit = max(ROUNDING, float(np.interp(UNIT_RATE, RATES, thresholds)))
            thresholds = tuple(x / unit for x in thresholds)
        novelty = [float(others[folds[i]].distance(x.every.float(), bandwidth).mean()) for i, x in drawn.items()]
        limits = Limits(thresholds, NoveltyLimit.fit(np.add(novelty, ROUNDING))).widened(
            earlier[1].left_out if earlier else None
        )
        return prototypes(None), UnknownCalibration(
            bandwidth, unit, content, limits, earlier[1].held_out if earlier else None, weights
        )

    def _patches(self, chosen: Sequence[int]) -> Iterator[_Patches]:
        generator, share = torch.Generator().manual_seed(0), math.ceil(PATCHES / max(1, len(chosen)))
        for batch in self._batches(chosen, "Describing the photos"):
            images = batch.images
            inputs = self.inference.preprocessing(images)
            embedding = self.inference.source.start(inputs, embed=True).features[EMBEDDING]
            found = fetch({"embedding": embedding.half(), "content": content_of(images)})()
            height, width = embedding.shape[2:]
            known = F.adaptive_avg_pool2d(self._known(batch).float(), (height, width)) >= _LABELLED
            for patches, counted, content in zip(found["embedding"], known, found["content"], strict=True):
                order = torch.randperm(counted.numel(), generator=generator)
                rows, labelled = patches.flatten(1).T, order[counted.flatten()[order]]
                yield _Patches(rows[labelled[:share]], rows[order[:_PATCHES_FOR_NOVELTY]], content)

    def _thresholds(self, detectors: dict[int, Detector]) -> tuple[float, ...]:
        tally, chosen = LimitsTally(), _evenly(list(detectors), SAMPLED_PHOTOS)
        for index, batch in zip(chosen, self._batches(chosen, "Finding the thresholds", 1), strict=True):
            images = batch.images
            inference = replace(self.inference, detector=detectors[index], count=Samples.count, reference=None)
            result = finalise(next(inference.estimates(images, [Query(SAMPLES, self.coarse)])), images)
            tally.add(result.maps["unknown"], to_device(self._known(batch), self.device), result.novelty)
        return tally.thresholds()

    def _batches(self, chosen: Sequence[int], title: str, size: int | None = None) -> Iterator[Batch]:
        samples = in_threads(lambda index: self.inference.preprocessing.shrink_sample(self.photos[index]), chosen)
        return batches(track(samples, title, len(chosen)), self.device, size)

    def _known(self, batch: Batch) -> Tensor:
        """(B, H, W), on the host."""
        masks = [np.ones(x.image.shape[:2], bool) if x.mask is None else x.mask != self.void for x in batch.samples]
        return torch.from_numpy(np.stack(masks))


def _evenly(items: Sequence[int], most: int) -> list[int]:
    return [items[index] for index in evenly_spaced(len(items), most)]

"""Running a segmenter over labelled frames, to fit its calibrations."""

from collections import Counter
from dataclasses import dataclass

import torch

from vision_uq.core.pipeline import batches
from vision_uq.core.sources import SampleSource
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.background import read_ahead
from vision_uq.sampling.moments import ClassMoments
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.sampling.tiles import scale_maps
from vision_uq.segmentation.calibration import Evidence, SegmentationCalibration
from vision_uq.segmentation.unknown.detector import Detector, Sighting
from vision_uq.segmentation.unknown.limits import Limits, LimitsTally


@dataclass(frozen=True)
class Calibrations:
    """For statistics at the input's size and at the logits' own; the commonest (height, width) of the inputs."""

    full: SegmentationCalibration
    fast: SegmentationCalibration
    usual_size: tuple[int, int]
    unknown: Limits | None


def fit_calibrations(
    source: SampleSource,
    preprocessing: Preprocessing,
    detector: Detector | None,
    frames: Dataset,
    wanted: int,
    device: torch.device,
) -> Calibrations:
    """All from one set of samples."""
    totals: dict[bool, Evidence] = {}
    sizes, unknown = Counter[tuple[int, int]](), LimitsTally()
    # The model says nothing finer than its own size, and a huge photo must not end a finished training.
    for batch in batches(map(preprocessing.shrink_sample, read_ahead(frames, "Calibrating")), device):
        images = batch.images
        inputs = preprocessing(images)
        samples, size = source.start(inputs, embed=bool(detector)), (inputs.shape[2], inputs.shape[3])
        sizes[size] += len(inputs)
        count, single_pass = samples.count(wanted), samples.single_pass().unsqueeze(0)
        # Where the logits have the input's size, the two kinds of statistics are one.
        kinds = {coarse: None if coarse else size for coarse in {False, single_pass.shape[3:] != size}}
        sampled, single = (
            {coarse: ClassMoments(size=x, scratch_bytes=samples.scratch_bytes) for coarse, x in kinds.items()}
            for _ in range(2)
        )
        for chunk in samples.draws(range(count), seed=0):
            for moments in sampled.values():
                moments.add(chunk)
        if detector:
            sighting = Sighting(detector, images, inputs, samples.features[EMBEDDING])
            known = batch.stacked("mask").long() != frames.ignore_index
            unknown.add(sighting.unknown(sampled[False].result(), images.shape[2:]), known, sighting.novelty)
        for coarse in kinds:
            single[coarse].add(single_pass)
            means = (scale_maps(moments[coarse].mean(), images.shape[2:]) for moments in (sampled, single))
            for sample, mean, one in zip(batch.samples, *means, strict=True):
                assert sample.mask is not None
                evidence = Evidence.of_image(mean, one, sample.mask, frames.ignore_index)
                for kind in [coarse] if len(kinds) == 2 else [False, True]:
                    totals[kind] = totals[kind] + evidence if kind in totals else evidence
    full, fast = (SegmentationCalibration.fit([totals[coarse]], count) for coarse in (False, True))
    return Calibrations(full, fast, sizes.most_common(1)[0][0], unknown.limits() if detector else None)

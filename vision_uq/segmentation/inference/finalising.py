"""The one step from an estimate to a result: scaling it to the photos, and attaching the calibration that holds."""

from collections.abc import Iterator

from torch import Tensor

from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.premise import Measures
from vision_uq.segmentation.calibration.promises import Promises
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.inference.engine import SINGLE_PASS
from vision_uq.segmentation.inference.estimates import (
    DISTANCE,
    LOOKS,
    MEAN,
    NOVELTY,
    WHOLE,
    Estimate,
    HeldEstimate,
    Tensors,
    Window,
    assemble,
)
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.maps.kinds import ProbabilityMap
from vision_uq.segmentation.quality.sums import ClassSums
from vision_uq.segmentation.unknown.limits import Limits


def finalise(
    estimate: Estimate,
    images: Tensor,
    calibration: SegmentationCalibration | None = None,
    limits: Limits | None = None,
    single_pass: bool = False,
) -> SegmentationBatch:
    """The result for the `images` (B, 3, H, W) of an estimate, which may be of a `single_pass` with dropout off."""
    known: dict[str, Tensor | ClassSums] = {}

    def maps_by_window() -> Iterator[tuple[Window, Tensors]]:
        for window, maps in estimate.windows():
            raw = maps.pop(MEAN)
            maps["confidence"], maps["labels"] = raw.max(dim=1)  # many times faster than argmax on a CPU
            maps |= {entry.name: entry.compute(raw) for entry in MAPS if isinstance(entry, ProbabilityMap)}
            if window == WHOLE:
                known["raw_probabilities"] = raw
            elif calibration and not isinstance(estimate, HeldEstimate):  # to come back would mean sampling again
                sums = ClassSums.of(raw, maps["labels"], maps["mutual_information"])
                known["class_sums"] = sums + known["class_sums"] if known else sums  # type: ignore[operator]
            yield window, maps

    maps = assemble(maps_by_window(), estimate.size)
    samples = SINGLE_PASS if single_pass else estimate.samples
    promises = None
    if calibration:
        measures = Measures.of(images, maps["confidence"], estimate.figures[LOOKS], estimate.figures.get(DISTANCE))
        promises = Promises.of(calibration, samples, measures)
    return SegmentationBatch(
        labels=maps["labels"],
        maps={entry.name: maps[entry.name] for entry in MAPS if entry.name in maps},
        samples=estimate.samples,
        limits=limits,
        _promises=promises,
        _raw_confidence=maps["confidence"],
        _estimate=estimate.only_mean(),
        _novelty=estimate.figures.get(NOVELTY),
        _known=known,
    )

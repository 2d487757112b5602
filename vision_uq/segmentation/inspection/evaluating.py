"""The part of an evaluation that is about inspection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.pipeline import Arrays
from vision_uq.data.dataset import Sample
from vision_uq.drawing.colours import Colour
from vision_uq.report.page import Picture, Section
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.inspection.inspector import Inspector
from vision_uq.segmentation.inspection.report import inspection_sections
from vision_uq.segmentation.inspection.scoring import InspectedFrame, inspection_figures
from vision_uq.segmentation.io.review import thumbnail


@dataclass(frozen=True)
class Observation:
    """One frame's `cells` of `frames.csv`, how it fared, and a picture of it if none of its defects was found."""

    cells: dict[str, Any]
    frame: InspectedFrame
    miss: Picture | None


@dataclass(frozen=True)
class InspectionScorer:
    """`tensors` runs on the device for a batch, `observe` on the host for a frame, and `conclude` for all frames."""

    inspector: Inspector
    colours: Sequence[Colour]
    void: int

    def tensors(self, result: SegmentationBatch) -> dict[str, Tensor]:
        return {
            "labels": result.labels.to(torch.uint8),
            **self.inspector.figures(result),
            **self.inspector.maps(result),
        }

    def observe(self, sample: Sample, found: Arrays) -> Observation:
        assert sample.mask is not None
        classes = self.inspector.classes
        regions = self.inspector.likely_regions(found)
        cells = self.inspector.cells(found, regions)
        frame = InspectedFrame.of(sample, [region for region, _ in regions], classes, self.void)
        miss = None
        if frame.is_defective and not frame.has_a_find:
            names = ", ".join(dict.fromkeys(classes[defect.label] for defect in frame.defects))
            caption = f"{sample.name}: {names}; presence {found['presence']:.2f}"
            if gates := self.inspector.gates:
                caption += f"; {cells['decision']} at rates of {gates.escapes:.0%}"
            miss = Picture.of_photo(thumbnail(sample.image, sample.mask, classes, self.colours), caption, small=True)
        return Observation(cells | {"defective": frame.is_defective}, frame, miss)

    def conclude(
        self, observations: Sequence[Observation], rows: Sequence[Mapping[str, Any]], parts: np.ndarray
    ) -> tuple[dict[str, Any], list[Section]]:
        """What to add to the metrics and to the report, given each frame's row of `frames.csv` and its part (N,)."""
        frames = [x.frame for x in observations]
        if (figures := inspection_figures(self.inspector, frames, rows, parts)) is None:
            return {}, []
        return {"inspection": figures}, inspection_sections(figures, frames, rows, [x.miss for x in observations])

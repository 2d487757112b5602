"""The defects in a photo, each as an object with its size and the probability that it is real."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.segmentation.inspection.calibration import EVEN_ODDS, InspectionCalibration
from vision_uq.segmentation.inspection.evidence import signs_of
from vision_uq.segmentation.inspection.regions import Region, regions_of
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.settings.commands import check_pixel_size


@dataclass(frozen=True, eq=False)
class DefectObject:
    """One connected region of a class.

    Attributes:
        name: Its class.
        box: (left, top, right, bottom) in the photo's pixels, so that `photo[top:bottom, left:right]` holds it.
        polygon: The corners (N, 2) of its outer edge, as x and y of the photo's pixels there.
        area: In pixels, or in square millimetres if a `pixel_size` was given. Holes do not count.
        length: The longest way through it, such as a crack's course or a spot's diameter: in pixels or millimetres.
        probability: That a labelled defect of any class would overlap it.
    """

    name: str
    box: tuple[int, int, int, int]
    polygon: np.ndarray = field(repr=False)
    area: float
    length: float
    probability: float

    def to_dict(self) -> dict[str, Any]:
        """Its attributes, as plain JSON types."""
        return vars(self) | {"box": list(self.box), "polygon": self.polygon.tolist()}


@dataclass(frozen=True, eq=False)
class MarkedPhoto:
    """One photo's `labels`, their raw `confidence` and its `anomaly` map if there is one, all (H, W) on the host."""

    classes: Sequence[str]
    labels: np.ndarray
    confidence: np.ndarray
    anomaly: np.ndarray | None

    def regions(self) -> list[Region]:
        return regions_of(self.labels, foreground(self.classes))

    def signs(self, regions: Sequence[Region]) -> Tensor:
        """(N, C, 2), which are the same for each class."""
        confidence = [float(region.values(self.confidence).max()) for region in regions]
        anomaly = [1.0 if self.anomaly is None else float(region.values(self.anomaly).max()) for region in regions]
        signs = signs_of(torch.tensor(confidence, device="cpu"), torch.tensor(anomaly, device="cpu"))
        return signs[:, None].expand(-1, len(self.classes), -1)

    def likely_regions(
        self, calibration: InspectionCalibration, within_calibration: bool, min_probability: float = EVEN_ODDS
    ) -> list[tuple[Region, float]]:
        """Those that are at least this likely to be real, each with its probability. The likeliest comes first."""
        regions = self.regions()
        by_class = calibration.real_object(self.signs(regions)).clamp_min(0 if within_calibration else EVEN_ODDS)
        rated = [(region, own[region.label]) for region, own in zip(regions, by_class.tolist(), strict=True)]
        return sorted((pair for pair in rated if pair[1] >= min_probability), key=lambda pair: -pair[1])


def objects_of(
    rated: Sequence[tuple[Region, float]], classes: Sequence[str], pixel_size: float | None = None
) -> list[DefectObject]:
    """From regions and their probabilities. `pixel_size` is a pixel's side in millimetres."""
    check_pixel_size(pixel_size)
    side = 1 if pixel_size is None else float(pixel_size)
    return [
        DefectObject(
            name=classes[region.label],
            box=region.box,
            polygon=region.outline(),
            area=region.area * side**2,
            length=region.length() * side,
            probability=probability,
        )
        for region, probability in rated
    ]

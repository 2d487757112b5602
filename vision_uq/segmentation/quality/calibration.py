"""What a model file holds about the quality of whole masks, how it is fitted, and what it says of an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import fetch, to_device
from vision_uq.segmentation.evaluation.metrics import Confusion, Truth
from vision_uq.segmentation.quality.areas import AreaModel
from vision_uq.segmentation.quality.dice import DiceModel
from vision_uq.segmentation.quality.scoring import class_dice, foreground, image_dice
from vision_uq.segmentation.quality.sums import ClassSums
from vision_uq.segmentation.unknown.content import Content, least_content

# Photos that are mostly noise have a coherence near 0, which varies by about this much.
_COHERENCE_SLACK = 0.05


@dataclass(frozen=True, eq=False)
class Assessment:
    """The expected `dice` (B, C) and `quality` (B,) of images, and which of them are `blank` (B,)."""

    dice: Tensor
    quality: Tensor
    blank: Tensor
    sums: ClassSums
    areas: AreaModel

    def area_intervals(self, level: float) -> Tensor:
        """(B, C, 2): low and high, in pixels. In a blank frame, anything may be hidden."""
        anything = torch.stack([torch.zeros_like(self.sums.pixels), self.sums.pixels], dim=2)
        return anything.where(self.blank[:, None, None], self.areas.intervals(self.sums, level))


@dataclass(frozen=True)
class QualityCalibration:
    """Fitted on `frames`, with this `mean_dice` in the `counted` classes. Under `least_content` a photo is blank."""

    frames: int
    mean_dice: float
    counted: tuple[int, ...]
    least_content: Content
    dice: DiceModel
    areas: AreaModel

    def assess(self, sums: ClassSums, samples: int, content: Tensor) -> Assessment:
        """`content` (B, 3) is the photos' `content_of`."""
        sums = sums.unbiased(samples)
        device = sums.area.device
        blank = ~(content >= to_device(torch.tensor(self.least_content), device)).all(dim=1)
        dice = self.dice(sums).masked_fill(blank[:, None], 0)
        counted = to_device(torch.tensor(self.counted), device)
        own, found = dice.index_select(1, counted), sums.area.index_select(1, counted) > 0
        # A class that is not predicted joins the mean, with a Dice of 0, as often as it is there after all.
        mean = (own * found).sum(dim=1) / (1 - own * ~found).sum(dim=1).clamp_min(1)
        quality = mean.where(found.any(dim=1), own.prod(dim=1))
        return Assessment(dice, quality, blank, sums, self.areas)


class QualityTally:
    """Keeps a few numbers of each labelled frame, on the device until they are fitted."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._batches: list[dict[str, Tensor]] = []

    def add(self, labels: Tensor, whole: ClassSums, labelled: ClassSums, truth: Truth, content: Tensor) -> None:
        """Dice is told from the sums over the `whole` image, as in use. Only the `labelled` pixels have a true area."""
        batch = {"counts": Confusion(len(self._classes), -1).add(labels, truth), "content": content}
        for kind, sums in (("all", whole), ("labelled", labelled)):
            batch |= {f"{kind} {name}": x for name, x in vars(sums).items()}
        self._batches.append(batch)

    def fit(self, samples: int) -> QualityCalibration | None:
        """None if every pixel was void."""
        found = fetch({name: torch.cat([x[name] for x in self._batches]) for name in self._batches[0]})()
        if not (scored := found["counts"].flatten(1).any(dim=1)).any():
            return None
        found = {name: x[scored] for name, x in found.items()}
        whole, labelled = (
            ClassSums(**{x.removeprefix(kind): found[x] for x in found if x.startswith(kind)}).unbiased(samples)
            for kind in ("all ", "labelled ")
        )
        counts, counted = found["counts"].numpy(), foreground(self._classes)
        true_areas = counts.sum(axis=2)
        contrast, coherence, exposure = least_content(found["content"])
        return QualityCalibration(
            len(counts),
            float(image_dice(counts, counted).mean()),
            counted,
            (contrast, coherence - _COHERENCE_SLACK, exposure),
            DiceModel.fit(whole, np.nan_to_num(class_dice(counts), nan=1.0), true_areas > 0, counted),
            AreaModel.fit(labelled, true_areas),
        )

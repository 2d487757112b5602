"""What a model file holds about the quality of whole masks, how it is fitted, and what it says of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import fetch, to_device
from vision_uq.segmentation.calibration.levels import FEWEST_EXAMPLES, USUAL_LEVEL
from vision_uq.segmentation.evaluation.metrics import Confusion, Truth
from vision_uq.segmentation.quality.areas import AreaModel
from vision_uq.segmentation.quality.dice import DiceModel
from vision_uq.segmentation.quality.scoring import class_dice, foreground, image_dice, is_rightly_empty
from vision_uq.segmentation.quality.sums import ClassSums

# Finding nothing is evidence only if the model found the class in this share of the frames that hold it.
_LEAST_FOUND = 0.5


@dataclass(frozen=True, eq=False)
class Assessment:
    """The expected `dice` (B, C) and `quality` (B,) of images, and what their area intervals come from."""

    dice: Tensor
    quality: Tensor
    within: Tensor
    sums: ClassSums
    areas: AreaModel
    area_gain: Tensor

    def area_intervals(self, level: float) -> Tensor:
        """(B, C, 2): low and high, in pixels. Outside the calibration, an area may be anything."""
        pixels = self.sums.pixels + torch.zeros_like(self.sums.area)
        anything = torch.stack([torch.zeros_like(pixels), pixels], dim=2)
        return self.areas.intervals(self.sums, level, self.area_gain).where(self.within[:, None, None], anything)


@dataclass(frozen=True, eq=False)
class ScoredFrames:
    """Of labelled frames: the sums over the `whole` of each and over its `labelled` pixels, and its confusion."""

    whole: ClassSums
    labelled: ClassSums
    counts: np.ndarray

    @property
    def true_areas(self) -> np.ndarray:
        return self.counts.sum(axis=2)

    def __getitem__(self, rows: np.ndarray) -> "ScoredFrames":
        return ScoredFrames(self.whole[rows], self.labelled[rows], self.counts[rows])


@dataclass(frozen=True)
class QualityCalibration:
    """Fitted on `frames`, with this `mean_dice` in the `counted` classes, which leaves out the `empty_share`.

    A class is `findable` if the frames showed that the model notices it. Where another is not predicted, nothing is
    known of its Dice. At each stage of difficulty, Dice and the areas' margins are multiplied by their gains.
    """

    frames: int
    mean_dice: float
    counted: tuple[int, ...]
    findable: tuple[bool, ...]
    dice: DiceModel
    areas: AreaModel
    dice_gains: tuple[float, ...] = (1.0,)
    area_gains: tuple[float, ...] = (1.0,)
    empty_share: float = 0.0

    @classmethod
    def fit(cls, frames: ScoredFrames, groups: np.ndarray, classes: Sequence[str]) -> "QualityCalibration":
        """From frames that each have labelled pixels, and their groups (N,)."""
        counted = foreground(classes)
        present = frames.true_areas > 0
        found = np.diagonal(frames.counts, axis1=1, axis2=2) > 0
        examples = np.array([len(np.unique(groups[rows])) for rows in present.T])
        findable = (examples >= FEWEST_EXAMPLES) & (found.sum(axis=0) >= _LEAST_FOUND * present.sum(axis=0))
        empty = is_rightly_empty(frames.counts, counted)
        return cls(
            frames=len(np.unique(groups)),
            mean_dice=1.0 if empty.all() else float(image_dice(frames.counts[~empty], counted).mean()),
            empty_share=float(empty.mean()),
            counted=counted,
            findable=tuple(findable.tolist()),
            dice=DiceModel.fit(frames.whole, np.nan_to_num(class_dice(frames.counts), nan=1.0), present, counted),
            areas=AreaModel.fit(frames.labelled, frames.true_areas, groups),
        )

    def with_stages(self, frames: ScoredFrames, weights: np.ndarray) -> "QualityCalibration":
        """With gains for the harder stages, in which these frames have these `weights` (stages, N)."""
        counted = np.isin(np.arange(len(self.findable)), self.counted)
        expected = self.dice(frames.whole).double().numpy() * counted
        real = np.nan_to_num(class_dice(frames.counts), nan=1.0) * counted
        # Classes that are rightly absent would hide how much the others lose.
        relevant = (frames.true_areas > 0) | (frames.whole.area > 0).numpy()
        real_sums, expected_sums = (weights @ (x * relevant).sum(axis=1) for x in (real, expected))
        dice_gains = (real_sums + 1e-9) / (expected_sums + 1e-9)

        margins = self.areas.margins(USUAL_LEVEL)
        measured = relevant & counted & np.isfinite(margins)
        excess = (self.areas.errors_of(frames.labelled, frames.true_areas) / margins.clip(min=1e-9))[measured]
        rows = np.nonzero(measured)[0]
        area_gains = [_weighted_quantile(excess, own[rows], USUAL_LEVEL) if len(rows) else 1.0 for own in weights]
        return replace(
            self,
            dice_gains=tuple(np.minimum.accumulate([1.0, *dice_gains]).tolist()),
            area_gains=tuple(np.maximum.accumulate([1.0, *area_gains]).tolist()),
        )

    def assess(self, sums: ClassSums, within: Tensor, dice_gain: Tensor, area_gain: Tensor) -> Assessment:
        """The other tensors are (B,)."""
        device = sums.area.device
        findable = to_device(torch.tensor(self.findable), device)
        known = ((sums.area > 0) | findable) & within[:, None]
        estimate = self.dice(sums)
        dice = (estimate * dice_gain[:, None]).masked_fill(~known, 0)
        counted = to_device(torch.tensor(self.counted), device)
        own, found = dice.index_select(1, counted), sums.area.index_select(1, counted) > 0
        # A class that is not predicted joins the mean, with a Dice of 0, as often as it is there after all.
        absent = estimate.index_select(1, counted)
        mean = (own * found).sum(dim=1) / (1 - absent * ~found).sum(dim=1).clamp_min(1)
        # That nothing was found says something only of a model that finds some class.
        none_missed = absent.prod(dim=1) * dice_gain * float(any(self.findable[index] for index in self.counted))
        quality = mean.where(found.any(dim=1), none_missed.masked_fill(~within, 0))
        return Assessment(dice, quality, within, sums, self.areas, area_gain)


class QualityTally:
    """Keeps a few numbers of each labelled frame, on the device until they are read."""

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self._batches: list[dict[str, Tensor]] = []

    def add(self, labels: Tensor, whole: ClassSums, labelled: ClassSums, truth: Truth) -> None:
        """Dice is told from the sums over the `whole` image, as in use. Only the `labelled` pixels have a true area."""
        batch = {"counts": Confusion(self._classes, -1).add(labels, truth)}
        for kind, sums in (("all", whole), ("labelled", labelled)):
            batch |= {f"{kind} {name}": x for name, x in vars(sums).items()}
        self._batches.append(batch)

    def frames(self, samples: int) -> ScoredFrames:
        found = fetch({name: torch.cat([x[name] for x in self._batches]) for name in self._batches[0]})()
        whole, labelled = (
            ClassSums(**{x.removeprefix(kind): found[x] for x in found if x.startswith(kind)}).unbiased(samples)
            for kind in ("all ", "labelled ")
        )
        return ScoredFrames(whole, labelled, found["counts"].numpy())


def _weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(reached, share * reached[-1])])

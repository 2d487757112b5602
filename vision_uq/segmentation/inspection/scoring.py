"""How an inspector fares on labelled frames: its decisions, its objects and its queue."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import stats

from vision_uq.data.dataset import Sample
from vision_uq.segmentation.evaluation.metrics import ratio
from vision_uq.segmentation.inspection.inspector import Inspector
from vision_uq.segmentation.inspection.parts import defects_in
from vision_uq.segmentation.inspection.queue import urgency
from vision_uq.segmentation.inspection.rates import FAIL, PASS, RATES, REVIEW
from vision_uq.segmentation.inspection.regions import Region, regions_of
from vision_uq.segmentation.quality.scoring import foreground

# The areas, in pixels, between which objects are counted apart.
SIZES = (0, 100, 1000, 10_000, math.inf)
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Match:
    """A labelled defect or a predicted object, and whether any of the other kind `overlaps` it."""

    label: int
    area: int
    overlaps: bool


@dataclass(frozen=True)
class InspectedFrame:
    """`is_defective` is None for a frame that says nothing. One that `holds_hidden` classes is counted apart."""

    is_defective: bool | None
    holds_hidden: bool
    defects: list[Match]
    objects: list[Match]

    @classmethod
    def of(cls, sample: Sample, objects: Sequence[Region], classes: Sequence[str], void: int) -> "InspectedFrame":
        assert sample.mask is not None
        held = defects_in(sample, classes, void)
        is_labelled = sample.mask != void
        is_defect = is_labelled & np.isin(sample.mask, foreground(classes))
        is_marked = np.zeros(sample.mask.shape, bool)
        for region in objects:
            left, top, right, bottom = region.box
            is_marked[top:bottom, left:right] |= region.inside
        defects = regions_of(np.where(is_labelled, sample.mask, len(classes)), foreground(classes))
        return cls(
            is_defective=None if held is None else bool(held),
            holds_hidden=sample.unknown is not None and bool(sample.unknown.any()),
            defects=[Match(x.label, x.area, bool(x.values(is_marked).any())) for x in defects],
            objects=[
                Match(x.label, x.area, bool(x.values(is_defect).any())) for x in objects if x.values(is_labelled).any()
            ],
        )

    @property
    def has_a_find(self) -> bool:
        """Whether some object lies on a defect."""
        return any(x.overlaps for x in self.objects)


def inspection_figures(
    inspector: Inspector, frames: Sequence[InspectedFrame], rows: Sequence[Mapping[str, Any]], parts: np.ndarray
) -> dict[str, Any] | None:
    """From each frame, its row of `frames.csv` and its part (N,). None if neither model nor data is an inspection's."""
    good = np.array([x.is_defective is False for x in frames])
    defective = np.array([x.is_defective is True for x in frames])
    if not (inspector.calibration.is_for_inspection or (good.any() and defective.any())):
        return None
    hidden = np.array([x.holds_hidden for x in frames])
    presence, log_odds, within = (
        np.array([row[key] for row in rows]) for key in ("presence", "log_odds", "within_calibration")
    )

    def decisions_at(rate: float) -> dict[str, Any]:
        decided = inspector.calibration.gates(rate, rate).decide(torch.tensor(log_odds), torch.tensor(within)).numpy()
        return {
            "asked": rate,
            "escapes": share_of(decided == PASS, defective, parts),
            "false_rejects": share_of(decided == FAIL, good, parts),
            "review": share_of(decided == REVIEW, good | defective, parts),
            **({"hidden_classes_passed": share_of(decided == PASS, hidden, parts)} if hidden.any() else {}),
        }

    calibration = inspector.calibration
    is_marked = np.array([row["objects"] > 0 for row in rows])
    place = np.argsort(sorted(range(len(rows)), key=lambda index: urgency(rows[index])))
    return {
        "good_photos": int(good.sum()),
        "defective_photos": int(defective.sum()),
        "calibration": {"good_parts": calibration.good.parts, "defective_parts": calibration.defective.parts},
        "auroc": auroc(presence[defective], presence[good]),
        "brier": float(ratio(((presence - defective)[good | defective] ** 2).sum(), (good | defective).sum())),
        "decisions": [decisions_at(rate) for rate in RATES if calibration.supports(rate, rate)],
        "defective_with_object": share_of(np.array([x.has_a_find for x in frames]), defective, parts),
        "good_without_object": share_of(~is_marked, good, parts),
        "unmarked_in_first_quarter": share_of(place < len(rows) / 4, defective & ~is_marked, parts),
        "objects_by_class": {
            inspector.classes[index]: _counts(frames, label=index) for index in foreground(inspector.classes)
        },
        "objects_by_size": {_size_name(low, high): _counts(frames, areas=(low, high)) for low, high in pairwise(SIZES)},
    }


def share_of(flags: np.ndarray, among: np.ndarray, parts: np.ndarray) -> dict[str, float]:
    """The `share` of the frames `among` which the flag is set, and its Clopper-Pearson interval.

    The photos of one part err together, so the interval is as wide as for one photo of each.
    """
    if not among.any():
        return {"share": math.nan, "low": math.nan, "high": math.nan, "photos": 0}
    share = float(flags[among].mean())
    count = len(np.unique(parts[among]))
    tail = (1 - CONFIDENCE) / 2
    low = stats.beta.ppf(tail, share * count, (1 - share) * count + 1) if share > 0 else 0
    high = stats.beta.ppf(1 - tail, share * count + 1, (1 - share) * count) if share < 1 else 1
    return {"share": share, "low": float(low), "high": float(high), "photos": int(among.sum())}


def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
    """The share of the pairs of one value of each that are in this order. A tie counts as half."""
    ranks = stats.rankdata(np.r_[higher, lower])[: len(higher)]
    return float(ratio(ranks.sum() - len(higher) * (len(higher) + 1) / 2, len(higher) * len(lower)))


def _counts(
    frames: Sequence[InspectedFrame], label: int | None = None, areas: tuple[float, float] = (0, math.inf)
) -> dict[str, int]:
    """Of the defects and the objects with this label, and with an area in this range."""

    def counted(match: Match) -> bool:
        return label in (None, match.label) and areas[0] <= match.area < areas[1]

    defects = [x.overlaps for frame in frames for x in frame.defects if counted(x)]
    objects = [x.overlaps for frame in frames for x in frame.objects if counted(x)]
    return {"defects": len(defects), "found": sum(defects), "objects": len(objects), "invented": objects.count(False)}


def _size_name(low: float, high: float) -> str:
    return f"{low:,} or more" if math.isinf(high) else f"{low:,} to {high - 1:,}"

"""Fitting an `InspectionCalibration` to what a model says of labelled frames that it has not used."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import fetch
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.inspection.calibration import InspectionCalibration
from vision_uq.segmentation.inspection.evidence import OBJECT_WEIGHTS, PHOTO_WEIGHTS, photo_signs
from vision_uq.segmentation.inspection.objects import MarkedPhoto
from vision_uq.segmentation.inspection.parts import background_of
from vision_uq.segmentation.inspection.rates import PartScores
from vision_uq.segmentation.quality.logistic import Logistic

# The parts that set the gates are scored by this many more regressions, each fitted without those that it scores.
_CROSS_FITS = 10
# A poor model can mark thousands of specks in a photo. An even choice of this many stands for them.
_MOST_REGIONS = 50


class InspectionTally:
    """Keeps a few numbers of each frame and of each region in it. Without a background, it keeps nothing."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._background = background_of(classes)
        self._signs: list[Tensor] = []
        self._held: list[np.ndarray] = []
        self._parts: list[int] = []
        self._region_signs = [torch.zeros(0, len(classes), 2, device="cpu")]
        self._region_labels: list[int] = []
        self._region_is_real: list[bool] = []

    def add(
        self, result: SegmentationBatch, row: int, mask: np.ndarray, void: int, defects: Sequence[int], part: int
    ) -> None:
        """One `row` of a batch, whose `mask` is at the result's size. At its own size, it held these `defects`."""
        if self._background is None:
            return
        anomaly = result.maps.get("anomaly")
        wanted = {
            "signs": photo_signs(result.class_sums(), anomaly, self._background),
            "labels": result.labels,
            "confidence": result._raw_confidence,
            **({} if anomaly is None else {"anomaly": anomaly}),
        }
        found = fetch({name: x[row] for name, x in wanted.items()})()
        self._signs.append(found.pop("signs"))
        self._held.append(np.isin(np.arange(len(self._classes)), defects))
        self._parts.append(part)

        maps = {name: x.numpy() for name, x in found.items()}
        photo = MarkedPhoto(self._classes, maps["labels"], maps["confidence"], maps.get("anomaly"))
        regions = [region for region in photo.regions() if (region.values(mask) != void).any()]
        regions = regions[:: 1 + len(regions) // _MOST_REGIONS]
        self._region_signs.append(photo.signs(regions))
        self._region_labels += [region.label for region in regions]
        self._region_is_real += [bool(np.isin(region.values(mask), defects).any()) for region in regions]

    def fit(self) -> InspectionCalibration | None:
        if self._background is None or not self._signs:
            return None
        signs = torch.stack(self._signs)
        held = np.array(self._held)
        classes = np.arange(len(self._classes))
        has_defect = held.sum(axis=1) > 0
        any_defect, good, defective = fit_decisions(signs[:, self._background], has_defect, np.array(self._parts))
        is_defect = np.broadcast_to(classes != self._background, held.shape)
        each_class = Logistic.fit(signs.double().numpy(), held, is_defect, PHOTO_WEIGHTS, None)

        own_class = np.array(self._region_labels, int)[:, None] == classes
        is_real = own_class & np.array(self._region_is_real, bool)[:, None]
        region_signs = torch.cat(self._region_signs).double().numpy()
        real_object = Logistic.fit(region_signs, is_real, own_class, OBJECT_WEIGHTS, None)
        return InspectionCalibration(self._background, any_defect, each_class, real_object, good, defective)


def fit_decisions(signs: Tensor, defective: np.ndarray, parts: np.ndarray) -> tuple[Logistic, PartScores, PartScores]:
    """The regression for any defect, and the scores of the good photos and of the defective ones.

    Args:
        signs: Each photo's signs of any defect (N, 2).
        defective: Which photos are, (N,).
        parts: The number of each photo's part, (N,).
    """

    def fitted_to(used: np.ndarray) -> Logistic:
        return Logistic.fit(signs[:, None].double().numpy(), defective[:, None], used[:, None], PHOTO_WEIGHTS, None)

    regression = fitted_to(np.ones(len(parts), bool))
    log_odds = regression.log_odds(signs[:, None]).double().numpy()[:, 0]
    # A regression flatters the parts that fitted it. One without them has another offset, which could put photos of
    # equal signs on the wrong side of a gate. So each photo gets the worse of its two scores.
    folds = np.unique(parts, return_inverse=True)[1] % _CROSS_FITS
    for fold in np.unique(folds):
        own = folds == fold
        both = [log_odds[own], fitted_to(~own).log_odds(signs[:, None]).numpy()[own, 0]]
        log_odds[own] = np.where(defective[own], np.min(both, axis=0), np.max(both, axis=0))
    good_scores, defective_scores = (PartScores.of(log_odds[kind], parts[kind]) for kind in (~defective, defective))
    return regression, good_scores, defective_scores

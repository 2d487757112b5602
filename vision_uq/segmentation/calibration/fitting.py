"""Running segmenters over labelled frames that they were not trained on, to fit the calibrations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.pipeline import Batch, batches
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.devices import fetch, to_device
from vision_uq.runtime.memory import release_freed_memory
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.errors import Errors, Role
from vision_uq.segmentation.calibration.patches import PatchRecorder
from vision_uq.segmentation.calibration.premise import Measures, Reference
from vision_uq.segmentation.calibration.spoiling import share_shown, spoilt_copy
from vision_uq.segmentation.calibration.stages import Observations, fit_premise
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration, is_too_few
from vision_uq.segmentation.evaluation.metrics import Truth
from vision_uq.segmentation.inference.engine import SINGLE_PASS, Inference, Query
from vision_uq.segmentation.inference.estimates import LOOKS
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.inspection.parts import defects_in
from vision_uq.segmentation.settings import SegmentationCalibrationSettings
from vision_uq.segmentation.unknown.limits import Limits, LimitsTally

# There is a spoilt copy for each group of frames, within these bounds.
FEWEST_COPIES, MOST_COPIES = 10, 50
# The copy of a photo that is taken in tiles is a crop whose sides are this many tiles long, which makes four tiles.
_TILES_A_SIDE = 1.75
# A network without a size of its own gets copies of at most this size.
_LARGEST_COPY = (1024, 1024)
# Memory that has been released is slow to get back, so that is done only after this many batches.
_BATCHES_A_RELEASE = 6


@dataclass(frozen=True)
class Calibrations:
    """For the model's `own` statistics, for the coarse ones of `fast` if those are others, and for the unknown map."""

    own: SegmentationCalibration
    fast: SegmentationCalibration | None
    unknown: Limits | None
    reference: Reference


class Calibrator:
    """Gathers what frames say of the models that score them. All calibrations come from one series of samples.

    `coarse` says where the model takes its own statistics, as in `Query`. `groups` counts those that are to be added.
    """

    def __init__(
        self,
        classes: Sequence[str],
        coarse: bool,
        settings: SegmentationCalibrationSettings,
        device: torch.device,
        groups: int,
    ) -> None:
        self._classes = classes
        self._coarse = coarse
        self._settings = settings
        self._device = device
        # The group that each spoilt copy is made from.
        self._copied = np.linspace(0, groups - 1, np.clip(groups, FEWEST_COPIES, MOST_COPIES)).round()
        self._roles: list[Role] = []
        self._errors: dict[Query, Errors] = {}
        self._patches = PatchRecorder()
        self._measures: list[Measures] = []
        self._unknown: LimitsTally | None = None

    def add(self, inference: Inference, frames: Dataset, title: str = "Calibrating") -> None:
        """No group may have frames in two calls."""
        inference = replace(inference, reference=self._patches)
        done = len(self._roles)
        for number, batch in enumerate(batches(self._with_copies(inference, frames, title), self._device), start=1):
            roles = self._roles[done : done + len(batch.samples)]
            done += len(roles)
            self._add_batch(inference, batch, roles, frames.ignore_index)
            self._patches.end_batch()
            if number % _BATCHES_A_RELEASE == 0:
                release_freed_memory()

    def fit(self) -> Calibrations:
        usual = {query: errors.fit() for query, errors in self._errors.items()}
        if (by_class := self._settings.abstain_by_class) is not None:
            usual = {query: replace(fitted, abstain_by_class=by_class) for query, fitted in usual.items()}

        unspoilt = np.array([role.unspoilt for role in self._roles])
        reference, distance = self._patches.fit(np.array([role.group for role in self._roles]), unspoilt)
        joined = {name: torch.cat([vars(x)[name] for x in self._measures]) for name in vars(self._measures[0])}
        measures = replace(Measures(**fetch(joined)()), distance=torch.from_numpy(distance).float())
        error = self._errors[self._main_query].error_rates(usual[self._main_query].sets_by_class)
        seen = Observations(measures, unspoilt, np.array([role.weight for role in self._roles]), error)
        premise, weights = fit_premise(seen, reference.bandwidth)

        staged = {query: self._errors[query].with_stages(fitted, weights) for query, fitted in usual.items()}
        fitted = {
            coarse: replace(_combined([x for query, x in staged.items() if query.coarse == coarse]), premise=premise)
            for coarse in {query.coarse for query in staged}
        }
        fast = None if self._coarse else fitted.get(True, fitted[False])
        return Calibrations(fitted[self._coarse], fast, self._unknown.limits() if self._unknown else None, reference)

    @property
    def _main_query(self) -> Query:
        """That for all samples, with the model's own statistics."""
        return [query for query in self._errors if query.coarse == self._coarse][-1]

    def _with_copies(self, inference: Inference, frames: Dataset, title: str) -> Iterator[Sample]:
        """The frames, group by group, and after the first of a group its spoilt copies. It notes each one's role."""
        preprocessing = inference.preprocessing
        most_size = None if preprocessing.size else _LARGEST_COPY
        if preprocessing.tiled:
            height, width = preprocessing.scaled_size
            most_size = (int(_TILES_A_SIDE * height), int(_TILES_A_SIDE * width))
        groups = frames.groups + (self._roles[-1].group + 1 if self._roles else 0)
        order = np.argsort(groups, kind="stable")
        ordered = frames.with_frames(frames.frames[index] for index in order)
        for sample, group in zip(read_ahead(ordered, title), groups[order].tolist(), strict=True):
            defects = defects_in(sample, self._classes, frames.ignore_index)
            # The model says nothing finer than its own size, and a huge photo must not end a finished training.
            sample = preprocessing.shrink_sample(sample)
            is_first = not self._roles or self._roles[-1].group != group
            numbers = np.flatnonzero(self._copied == group).tolist() if is_first else []
            self._roles.append(Role(group, unspoilt=True, weight=1.0 if numbers else 0.0, defects=defects))
            yield sample
            for number in numbers:
                self._roles.append(Role(group, unspoilt=False, weight=share_shown(number)))
                yield spoilt_copy(sample, number, frames.ignore_index, most_size)

    def _add_batch(self, inference: Inference, batch: Batch, roles: Sequence[Role], void: int) -> None:
        images = batch.images
        truth = Truth.of(batch.stacked("mask"), void)
        self._errors = self._errors or {query: Errors(self._classes) for query in self._queries(inference, images)}
        unspoilt = [row for row, role in enumerate(roles) if role.unspoilt]
        if not unspoilt:
            inference = replace(inference, detector=None, good_parts=None)
        queries = list(self._errors)
        for query, estimate in zip(queries, inference.estimates(images, queries), strict=True):
            result = finalise(estimate, images)
            self._errors[query].add(result, batch, truth, roles, void)
            if query == self._main_query:
                self._measures.append(Measures.of(images, result._raw_confidence, estimate.figures[LOOKS]))
                if unspoilt:
                    self._add_frames(result, truth, to_device(torch.tensor(unspoilt), images.device))

    def _add_frames(self, result: SegmentationBatch, truth: Truth, rows: Tensor) -> None:
        """These `rows` of a batch's full result are the calibration frames themselves."""
        if "unknown" in result.maps:
            self._unknown = self._unknown or LimitsTally()
            self._unknown.add(result.maps["unknown"][rows], truth.known[rows], result.novelty[rows])

    def _queries(self, inference: Inference, images: Tensor) -> list[Query]:
        """The single pass, one sample and all samples, for each size of statistics that the model can be asked for."""
        inputs = inference.first_input(images)
        samples = inference.source.start(inputs)
        count = samples.count(self._settings.samples)
        has_fast = not self._coarse and samples.single_pass().shape[2:] != inputs.shape[2:]
        return [
            Query(number, coarse, with_detector=(number, coarse) == (count, self._coarse))
            for number in (SINGLE_PASS, *([1] if is_too_few(1, count) else []), count)
            for coarse in (self._coarse, *([True] if has_fast else []))
        ]


def _combined(by_samples: Sequence[SegmentationCalibration]) -> SegmentationCalibration:
    """From those of the single pass, of one sample if that was asked for, and of all samples."""
    single, *few, full = by_samples
    first, *harder = (
        replace(stage, single_pass_temperature=of_single.temperature)
        for stage, of_single in zip(full.stages, single.stages, strict=True)
    )
    return replace(first, harder=tuple(harder), single_pass_quality=single.quality, one_sample=few[0] if few else None)

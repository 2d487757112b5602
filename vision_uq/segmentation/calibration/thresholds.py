"""What a model file holds to turn the samples' mean into calibrated probabilities, prediction sets and abstention.

Sets and abstention read the raw probabilities, which keeps them apart from the temperature: were they to read the
scaled ones, the frames would serve twice and the guarantee would not be exact.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy.interpolate import CubicSpline
from torch import Tensor

from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.segmentation.calibration.curves import KEEP_THRESHOLDS, SET_THRESHOLDS, TEMPERATURES, ErrorCurves
from vision_uq.segmentation.calibration.levels import FEWEST_EXAMPLES, frames_needed
from vision_uq.segmentation.calibration.premise import Premise
from vision_uq.segmentation.inspection.calibration import InspectionCalibration
from vision_uq.segmentation.quality.calibration import QualityCalibration
from vision_uq.segmentation.quality.scoring import foreground

# Where one class has this share of the pixels, a figure over all pixels says next to nothing of the others.
DOMINANT_SHARE = 2 / 3


class NothingLabelled(DataError):
    """Every pixel of the calibration frames is void."""


@dataclass(frozen=True)
class SegmentationCalibration:
    """Fitted with `samples` samples a frame. The curves are those of `ErrorCurves`, as means over the groups.

    `harder` holds the same for each later stage of the `premise`. Spoilt copies can give no guarantee, but their
    thresholds keep the same margin for a small sample. `one_sample` is the calibration of a single sample, which errs
    on the wide side for a few. They, the curves for each class and the `quality` may be absent.
    """

    temperature: float
    single_pass_temperature: float
    samples: int
    frames: tuple[int, ...]
    missed: tuple[tuple[float, ...], ...]
    kept: tuple[float, ...]
    kept_wrong: tuple[float, ...]
    class_kept: tuple[tuple[float, ...], ...] = ()
    class_kept_wrong: tuple[tuple[float, ...], ...] = ()
    abstain_by_class: bool = False
    quality: QualityCalibration | None = None
    single_pass_quality: QualityCalibration | None = None
    one_sample: "SegmentationCalibration | None" = None
    sets_by_class: bool = False
    harder: "tuple[SegmentationCalibration, ...]" = ()
    premise: Premise | None = None
    inspection: InspectionCalibration | None = None

    @classmethod
    def fit(cls, groups: Iterable[ErrorCurves], samples: int) -> "SegmentationCalibration":
        """Where one class dominates these groups' images, sets and abstention go by class."""
        total = reduce(add, groups).on_host()
        if not total.frames[0]:
            raise NothingLabelled("The frames hold no labelled pixel to fit a calibration on.")
        mean = total.as_one()
        temperature = _best_temperature(mean.losses.numpy())
        # At the lowest threshold every pixel is kept, so this is each label's share of the pixels.
        dominated = bool(mean.kept[:, 0].max() >= DOMINANT_SHARE)
        return cls(
            temperature=temperature,
            single_pass_temperature=temperature,
            samples=samples,
            frames=tuple(total.frames.long().tolist()),
            missed=tuple(map(_stored, mean.missed)),
            kept=_stored(mean.kept.sum(dim=0)),
            kept_wrong=_stored(mean.kept_wrong.sum(dim=0)),
            class_kept=tuple(map(_stored, mean.kept)),
            class_kept_wrong=tuple(map(_stored, mean.kept_wrong)),
            abstain_by_class=dominated,
            sets_by_class=dominated,
        )

    @property
    def stages(self) -> "tuple[SegmentationCalibration, ...]":
        """From that for the calibration frames themselves to that for the hardest photos."""
        return (self, *self.harder)

    @property
    def classes_never_found(self) -> list[int]:
        """Those that some frames hold, and of whose pixels next to none had the class as its label."""
        # At the highest threshold, a class's curve gives the share of its pixels that the labels missed.
        by_class = enumerate(zip(self.frames[1:], self.missed[1:], strict=True))
        return [index for index, (frames, missed) in by_class if frames and missed[-1] > 0.99]

    def require_inspection(self) -> InspectionCalibration:
        """`inspection`, or an error with the cure."""
        if self.inspection is None:
            raise not_calibrated("for presence, decisions and objects")
        return self.inspection

    def for_samples(self, samples: int) -> "SegmentationCalibration | None":
        """The thresholds and the `quality` that hold for this many samples, where 0 is one pass with dropout off."""
        if samples and is_too_few(samples, self.samples):
            return self.one_sample
        if samples > 1:
            return self
        # One pass has no spread to go by.
        return replace(self.one_sample or self, quality=self.single_pass_quality)

    def temperatures_for(self, samples: int) -> np.ndarray:
        """For each stage. The mean of few samples is too sure, by an amount that goes with one over their number."""
        if not samples:
            return np.array([stage.single_pass_temperature for stage in self.stages])
        own = np.array([stage.temperature for stage in self.stages])
        if not (self.one_sample and is_too_few(samples, self.samples)):
            return own
        noisiness = (1 / samples - 1 / self.samples) / (1 - 1 / self.samples)
        return own + noisiness * (self.one_sample.temperatures_for(1) - own)

    def supports(self, level: float, by_class: bool = False) -> bool:
        """Whether there were frames enough for sets at this level."""
        return all(count >= frames_needed(level) for count in self.frames[: None if by_class else 1] if count)

    def supported_classes(self, level: float) -> list[int]:
        """The classes that enough frames hold for a promise of their own at this level."""
        return [index for index, count in enumerate(self.frames[1:]) if count >= frames_needed(level)]

    def set_thresholds(self, level: float, classes: Sequence[str], by_class: bool | None = None) -> np.ndarray:
        """The raw probability (C,) from which each class joins a set, by conformal risk control.

        Angelopoulos et al. (2022): over n images with mean miss rate m, take the highest threshold at which
        (n m + 1) / (n + 1) is at most 1 - `level`. By class, one that too few frames hold is in every set. That is an
        error instead if `by_class` is asked for outright, and some frames do hold the class.
        """
        overall = self._set_threshold(level, 0)
        if not (self.sets_by_class if by_class is None else by_class):
            return np.full(len(classes), overall)
        if by_class is None:
            return self.class_thresholds(level).clip(max=overall)
        self.require_examples(level, np.flatnonzero(self.frames[1:]).tolist(), classes, "Sets")
        return self.class_thresholds(level)

    def class_thresholds(self, level: float) -> np.ndarray:
        """The thresholds (C,) that hold each class to the level. That of a class in too few frames is 0."""
        thresholds = np.zeros(len(self.frames) - 1)
        for index in self.supported_classes(level):
            thresholds[index] = self._set_threshold(level, 1 + index)
        return thresholds

    def recall_thresholds(self, level: float, classes: Sequence[str]) -> np.ndarray:
        """The thresholds (C,) of sets by class, but infinite for the background."""
        return np.where(np.isin(range(len(classes)), foreground(classes)), self.class_thresholds(level), math.inf)

    def keep_thresholds(self, error_rate: float, by_class: bool | None = None) -> np.ndarray:
        """For each label (C,), the lowest raw top probability above which pixels err at most at this rate.

        By class, each label's own pixels do so, and none is kept of a class that too few frames hold.
        """
        overall = _keep_threshold(self.kept, self.kept_wrong, error_rate)
        if not (self.abstain_by_class if by_class is None else by_class):
            return np.full(len(self.frames) - 1, overall)
        if not self.class_kept:
            raise not_calibrated("for abstaining by class")
        curves = zip(self.class_kept, self.class_kept_wrong, strict=True)
        own = [_keep_threshold(*pair, error_rate) for pair in curves]
        # A class that every frame holds is known as well as the pixels as a whole are.
        return np.where(np.array(self.frames[1:]) >= min(FEWEST_EXAMPLES, self.frames[0]), own, math.inf)

    def require_examples(self, level: float, indices: Iterable[int], classes: Sequence[str], what: str) -> None:
        """It is an error if too few frames hold one of these classes for `what` at this level."""
        for index in indices:
            _require(self.frames[1 + index], level, what, f" that hold {classes[index]}")

    def _set_threshold(self, level: float, row: int) -> float:
        count = self.frames[row]
        _require(count, level, "Sets")
        missed = np.array(self.missed[row])
        risk = (count * missed + 1) / (count + 1)
        return float(SET_THRESHOLDS[risk <= 1 - level + 1e-9].max())


def is_too_few(samples: int, calibrated_with: int) -> bool:
    """Whether the mean of this many samples is too noisy for a calibration that was fitted with more."""
    return samples < calibrated_with / 4


def not_calibrated_for(samples: int) -> ConfigError:
    """For a model whose calibration holds only for more samples."""
    return not_calibrated(f"for as few as {samples} samples, only for more")


def not_calibrated(purpose: str = "") -> ConfigError:
    lack = f"The model holds no calibration {purpose}".strip()
    return ConfigError(f"{lack}. Run vision-uq calibrate, or call its calibrate().")


def _require(count: int, level: float, what: str, which: str = "") -> None:
    if count < (needed := frames_needed(level)):
        raise ConfigError(
            f"{what} at level {level} need {needed} calibration frames{which}, and the model has {count}. The frames "
            "of one group count once. Ask for a lower level, or calibrate on more frames."
        )


def _stored(curve: Tensor) -> tuple[float, ...]:
    return tuple(curve.numpy().round(9).tolist())


def _keep_threshold(kept: Sequence[float], wrong: Sequence[float], error_rate: float) -> float:
    if not 0 < error_rate < 1:
        raise ConfigError(f"An error rate is a share between 0 and 1, such as 0.02, not {error_rate}.")
    enough = (np.array(kept) > 0) & (np.array(wrong) <= error_rate * np.array(kept))
    return float(KEEP_THRESHOLDS[enough].min(initial=math.inf))


def _best_temperature(losses: np.ndarray) -> float:
    fine = np.log(np.geomspace(TEMPERATURES[0], TEMPERATURES[-1], 2001))
    return float(np.exp(fine[CubicSpline(np.log(TEMPERATURES), losses)(fine).argmin()]))

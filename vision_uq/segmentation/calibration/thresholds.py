"""From the samples' mean probabilities to ones that can be believed, prediction sets and abstention.

Pixels of one image are far from independent, so each image is first reduced to curves of its own (`ErrorCurves`), and
every image then counts once. Sets and abstention read the raw probabilities, which keeps them apart from the
temperature: were they to read the scaled ones, the frames would serve twice and the guarantee would not be exact.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from operator import add
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.interpolate import CubicSpline
from torch import Tensor

from vision_uq.runtime.devices import fetch, to_device, with_float64
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.segmentation.calibration.levels import frames_needed
from vision_uq.segmentation.evaluation.tally import histogram
from vision_uq.segmentation.quality.calibration import QualityCalibration

# Stored calibrations hold curves over these two grids, so they are part of the model format.
# A class that is not the top one joins a set from this probability on; it can never have more than a half.
SET_THRESHOLDS = 0.5 * np.linspace(0, 1, 257) ** 3
# A pixel is kept from this top probability on.
KEEP_THRESHOLDS = 1 - np.linspace(1, 0, 257)[:-1] ** 3

TEMPERATURES = np.geomspace(1 / 4, 4, 25)
# One number is fitted, for which this many pixels of each image are plenty.
TEMPERATURE_PIXELS = 10_000
_TINY = 1e-30


class NothingLabelled(DataError):
    """Every pixel of the calibration frames is void."""


def temper(probabilities: Tensor, temperature: float, dim: int = 1) -> Tensor:
    """Probabilities to the power 1 / `temperature`, normalised along `dim`. Above 1, they become less sure."""
    powers = probabilities.clamp_min(_TINY).log2_().div_(temperature).exp2_()
    return powers.div_(powers.sum(dim, keepdim=True))


@dataclass(frozen=True, eq=False)
class ErrorCurves:
    """What labelled images say about a model: sums, over the images, of shares of each image's pixels.

    `losses` (temperatures,) is the negative log-likelihood. `missed` (1 + C, thresholds) is the share whose true class
    is outside their set: of all pixels, and then of each class's. `frames` (1 + C,) counts the images behind each of
    those rows. `kept` and `kept_wrong` (C, thresholds) are for abstention, by label.
    """

    losses: Tensor
    missed: Tensor
    frames: Tensor
    kept: Tensor
    kept_wrong: Tensor

    @classmethod
    def of_image(cls, raw: Tensor, mask: np.ndarray, ignore_index: int) -> "ErrorCurves":
        """From raw probabilities (C, H, W) and the mask (H, W). A mask that is all void says nothing.

        It is computed on the probabilities' device, and stays there.
        """
        raw = with_float64(raw).flatten(1)
        upload = partial(_uploaded, device=raw.device)
        classes = len(raw)
        places = np.flatnonzero(mask != ignore_index)
        pixels = max(1, len(places))
        labelled = mask.ravel()[places].astype(np.int64)
        known, truth = upload(places), upload(labelled)
        sizes = upload(np.bincount(labelled, minlength=classes))
        confidence, labels = (x[known] for x in raw.max(dim=0))
        wrong = labels != truth

        steps = len(SET_THRESHOLDS) + 1
        first_missed = torch.searchsorted(upload(SET_THRESHOLDS), raw[truth, known].double(), right=True)
        misses = histogram((truth * steps + first_missed)[None, None], classes * steps, wrong)
        misses = misses.view(classes, steps).cumsum(dim=1)[:, :-1]
        missed = torch.cat([misses.sum(dim=0, keepdim=True) / pixels, misses / sizes.clamp_min(1)[:, None]])

        last_kept = torch.searchsorted(upload(KEEP_THRESHOLDS), confidence.double(), right=True) - 1
        bins = (labels * len(KEEP_THRESHOLDS) + last_kept)[None, None]
        kept, kept_wrong = (
            histogram(bins, classes * len(KEEP_THRESHOLDS), counted).view(classes, -1).flip(1).cumsum(1).flip(1)
            / pixels
            for counted in (torch.ones_like(wrong), wrong)
        )
        some = upload(np.random.default_rng(0).permutation(len(places))[:TEMPERATURE_PIXELS])
        losses = _losses(raw[:, known[some]], truth[some])
        return cls(losses, missed, (torch.cat([sizes.sum()[None], sizes]) > 0).long(), kept, kept_wrong)

    def __add__(self, other: "ErrorCurves") -> "ErrorCurves":
        return ErrorCurves(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


def _uploaded(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def _losses(probabilities: Tensor, truth: Tensor) -> Tensor:
    """The mean negative log-likelihood at each temperature, from probabilities (C, N) and classes (N,)."""
    temperatures = _uploaded(TEMPERATURES.astype(np.float32), truth.device)
    logits = probabilities.clamp_min(_TINY).log() / temperatures[:, None, None]
    losses = F.cross_entropy(logits, truth.expand(len(logits), -1), reduction="none")
    return losses.double().sum(dim=1) / max(1, len(truth))


@dataclass(frozen=True)
class SegmentationCalibration:
    """Fitted with `samples` samples a frame. The curves are those of `ErrorCurves`, as means over the images.

    `one_sample` is the calibration of a single sample, which errs on the wide side for a few. It, the curves for each
    class and the `quality` may be absent.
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

    @classmethod
    def fit(cls, images: Iterable[ErrorCurves], samples: int) -> "SegmentationCalibration":
        total = SimpleNamespace(**{name: x.numpy() for name, x in fetch(vars(reduce(add, images)))().items()})
        if not total.frames[0]:
            raise NothingLabelled("The frames hold no labelled pixel to fit a calibration on.")

        def mean(curve: np.ndarray, frames: int = total.frames[0]) -> tuple[float, ...]:
            return tuple((curve / max(1, frames)).round(9).tolist())

        temperature = _best_temperature(total.losses)
        missed = tuple(map(mean, total.missed, total.frames))
        frames = tuple(total.frames.tolist())
        kept, wrong = (mean(x.sum(axis=0)) for x in (total.kept, total.kept_wrong))
        class_kept, class_wrong = (tuple(map(mean, x)) for x in (total.kept, total.kept_wrong))
        return cls(temperature, temperature, samples, frames, missed, kept, wrong, class_kept, class_wrong)

    def for_samples(self, samples: int) -> "SegmentationCalibration | None":
        """The thresholds and the `quality` that hold for this many samples, where 0 is one pass with dropout off."""
        if samples and is_too_few(samples, self.samples):
            return self.one_sample
        if samples > 1:
            return self
        # One pass has no spread to go by.
        return replace(self.one_sample or self, quality=self.single_pass_quality)

    def temperature_for(self, samples: int) -> float:
        """The mean of few samples is noisy and so too sure, by an amount that goes with one over their number."""
        if not samples:
            return self.single_pass_temperature
        if not (self.one_sample and is_too_few(samples, self.samples)):
            return self.temperature
        return float(np.interp(1 / samples, [1 / self.samples, 1], [self.temperature, self.one_sample.temperature]))

    def supports(self, level: float, by_class: bool = False) -> bool:
        """Whether there were frames enough for sets at this level."""
        return all(count >= frames_needed(level) for count in self.frames[: None if by_class else 1] if count)

    def set_thresholds(self, level: float, classes: Sequence[str], by_class: bool = False) -> np.ndarray:
        """The raw probability (C,) from which each class joins a set, by conformal risk control.

        Angelopoulos et al. (2022): over n images with mean miss rate m, take the highest threshold at which
        (n m + 1) / (n + 1) is at most 1 - `level`.
        """
        overall = self._set_threshold(level, 0, "")
        if not by_class:
            return np.full(len(classes), overall)
        # Nothing is known of a class that no calibration frame holds, so it is in every set.
        rows = enumerate(classes, start=1)
        return np.array(
            [self.frames[row] and self._set_threshold(level, row, f" that hold {x}") for row, x in rows], float
        )

    def keep_threshold(self, error_rate: float) -> float:
        """The lowest raw top probability above which the calibration frames' pixels err at most at this rate."""
        return _keep_threshold(self.kept, self.kept_wrong, error_rate)

    def keep_thresholds(self, error_rate: float, by_class: bool | None = None) -> np.ndarray:
        """`keep_threshold` for the pixels with each label (C,). With `by_class`, each label's own err at that rate."""
        overall = self.keep_threshold(error_rate)
        if not (self.abstain_by_class if by_class is None else by_class):
            return np.full(len(self.frames) - 1, overall)
        if not self.class_kept:
            raise not_calibrated("for abstaining by class")
        curves = zip(self.class_kept, self.class_kept_wrong, strict=True)
        return np.array([_keep_threshold(*pair, error_rate) for pair in curves])

    def recall_threshold(self, level: float, index: int, name: str) -> float:
        """The raw probability from which a pixel joins this class's recall mask: its threshold of sets by class."""
        return self._set_threshold(level, 1 + index, f" that hold {name}", "Recall masks")

    def _set_threshold(self, level: float, row: int, which: str, what: str = "Sets") -> float:
        count, needed = self.frames[row], frames_needed(level)
        if count < needed:
            raise ConfigError(
                f"{what} at level {level} need {needed} calibration frames{which}, and the model has {count}. "
                "Ask for a lower level, or calibrate on more frames."
            )
        risk = (count * np.array(self.missed[row]) + 1) / (count + 1)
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


def _keep_threshold(kept: Sequence[float], wrong: Sequence[float], error_rate: float) -> float:
    if not 0 < error_rate < 1:
        raise ConfigError(f"An error rate is a share between 0 and 1, such as 0.02, not {error_rate}.")
    enough = (np.array(kept) > 0) & (np.array(wrong) <= error_rate * np.array(kept))
    return float(KEEP_THRESHOLDS[enough].min(initial=math.inf))


def _best_temperature(losses: np.ndarray) -> float:
    fine = np.log(np.geomspace(TEMPERATURES[0], TEMPERATURES[-1], 2001))
    return float(np.exp(fine[CubicSpline(np.log(TEMPERATURES), losses)(fine).argmin()]))

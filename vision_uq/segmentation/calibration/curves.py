"""What one labelled image says about a model, as curves over temperatures and thresholds.

Pixels of one image are far from independent, and so are the images of one group. So each image is first reduced to
curves of its own, those of a group are averaged, and every group then counts once.
"""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import fetch, to_device, with_float64
from vision_uq.segmentation.evaluation.tally import histogram

# Stored calibrations hold curves over these two grids, so they are part of the model format.
# A class that is not the top one joins a set from this probability on; it can never have more than a half.
SET_THRESHOLDS = 0.5 * np.linspace(0, 1, 257) ** 3
# A pixel is kept from this top probability on.
KEEP_THRESHOLDS = 1 - np.linspace(1, 0, 257)[:-1] ** 3

TEMPERATURES = np.geomspace(1 / 4, 4, 25)
# One number is fitted, for which this many pixels of each image are plenty.
TEMPERATURE_PIXELS = 4096
_TINY = 1e-30


def temper(probabilities: Tensor, temperature: float | Tensor) -> Tensor:
    """Probabilities (B, C, H, W) to the power 1 / `temperature`, normalised. Above 1, they become less sure."""
    powers = probabilities.clamp_min(_TINY).log2_().div_(temperature).exp2_()
    return powers.div_(powers.sum(dim=1, keepdim=True))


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

    def __mul__(self, weight: float) -> "ErrorCurves":
        return ErrorCurves(*(getattr(self, field.name) * weight for field in fields(self)))

    def as_one(self) -> "ErrorCurves":
        """The mean of the images, which counts as a single one."""
        counts = self.frames.where(self.frames > 0, 1)
        missed = self.missed / counts[:, None]
        losses, kept, kept_wrong = (x / counts[0] for x in (self.losses, self.kept, self.kept_wrong))
        return ErrorCurves(losses, missed, (self.frames > 0).long(), kept, kept_wrong)

    def on_host(self) -> "ErrorCurves":
        return ErrorCurves(**fetch(vars(self))())


def _uploaded(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def _losses(probabilities: Tensor, truth: Tensor) -> Tensor:
    """The mean negative log-likelihood at each temperature, from probabilities (C, N) and classes (N,)."""
    temperatures = _uploaded(TEMPERATURES.astype(np.float32), truth.device)
    logits = probabilities.clamp_min(_TINY).log() / temperatures[:, None, None]
    losses = F.cross_entropy(logits, truth.expand(len(logits), -1), reduction="none")
    return losses.double().sum(dim=1) / max(1, len(truth))

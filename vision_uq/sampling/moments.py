"""Running statistics, into which samples are folded and then dropped. All are float32 or better."""

import math

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.results import Classification

ACTIVATIONS = ("softmax", "sigmoid", "none")
# On a CPU, samples larger than this are folded one by one, which needs no reduction and stays in the cache.
_LARGE = 2**15
_LOG_FLOOR = -1e4  # keeps 0 * log(0) at 0


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class Moments:
    """Mean and variance over the first axis, by Welford's and Chan's updates."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._squares = torch.empty(0)

    def add(self, chunk: Tensor, overwrite: bool = False) -> None:
        """Fold in samples (t, ...). With `overwrite`, the chunk may serve as scratch space."""
        chunk, added = _at_least_float32(chunk), len(chunk)
        if not self.count:
            self.mean, self._squares = torch.zeros_like(chunk[0]), torch.zeros_like(chunk[0])
        if added == 1:
            shift = chunk[0].sub_(self.mean) if overwrite else chunk[0] - self.mean
        else:
            shift = chunk.mean(dim=0)
            self._squares += (chunk - shift).square_().sum(dim=0)
            shift -= self.mean
        total = self.count + added
        self.mean.add_(shift, alpha=added / total)
        self._squares.addcmul_(shift, shift, value=self.count * added / total)
        self.count = total

    @property
    def variance(self) -> Tensor:
        """Divided by the number of samples, so one sample gives 0."""
        return self._squares / self.count

    def largest_standard_error(self) -> float:
        """Of any element of the mean. On a GPU, this waits for the device."""
        return math.sqrt(float(self.variance.max()) / (self.count - 1)) if self.count > 1 else math.inf


def entropy(probabilities: Tensor, dim: int) -> Tensor:
    """Entropy in nats along `dim`."""
    return -_p_log_p(probabilities).sum(dim)


def _p_log_p(p: Tensor) -> Tensor:
    return p.clamp_min(torch.finfo(p.dtype).tiny).log_().mul_(p)


class ClassMoments:
    """Statistics of class probabilities.

    Outputs are logits of exclusive classes (`softmax`), logits of independent ones (`sigmoid`, whose entropies add up
    over the classes), or probabilities of exclusive classes already (`none`). `class_dim` counts axes of (B, ...).
    """

    def __init__(self, activation: str = "softmax", class_dim: int = 1) -> None:
        if activation not in ACTIVATIONS:
            raise SamplingError(f"Unknown activation '{activation}'. Choose from: {', '.join(ACTIVATIONS)}.")
        self._activation, self._class_dim = activation, class_dim
        self.moments = Moments()
        self._p_log_p = torch.empty(0)

    def add(self, chunk: Tensor) -> None:
        """Fold in outputs (t, B, ...)."""
        axes = chunk.ndim - 1
        if not -axes < self._class_dim < axes or self._class_dim == 0:
            raise SamplingError(f"class_dim={self._class_dim} is no class axis of outputs {tuple(chunk.shape[1:])}.")
        self._dim = self._class_dim % axes - axes  # from the end, so that it holds with or without the sample axis
        if self._activation == "softmax" and chunk.shape[self._dim] == 1:
            raise SamplingError("Softmax over one channel is always 1. Use activation='sigmoid'.")
        for part in chunk.split(1) if chunk.is_cpu and chunk[0].numel() > _LARGE else [chunk]:
            self._fold(_at_least_float32(part))

    def _fold(self, outputs: Tensor) -> None:
        if self._activation == "softmax":
            log_p = outputs.log_softmax(self._dim).clamp_min_(_LOG_FLOOR)
            p = log_p.exp()
            terms = log_p.mul_(p)
        else:
            p = outputs.sigmoid() if self._activation == "sigmoid" else outputs.clone()
            terms = self._entropy_terms(p)
        terms = terms[0] if len(terms) == 1 else terms.sum(dim=0)
        self._p_log_p = self._p_log_p.add_(terms) if self.moments.count else terms
        self.moments.add(p, overwrite=True)

    def _entropy_terms(self, p: Tensor) -> Tensor:
        # One channel of probabilities can only mean "yes or no".
        binary = self._activation == "sigmoid" or p.shape[self._dim] == 1
        return _p_log_p(p) + _p_log_p(1 - p) if binary else _p_log_p(p)

    def largest_standard_error(self) -> float:
        """Of any mean probability."""
        return self.moments.largest_standard_error()

    def result(self) -> Classification:
        count, mean = self.moments.count, self.moments.mean.clamp(0, 1)
        total = -self._entropy_terms(mean).sum(self._dim)
        model_share = (total + self._p_log_p.sum(self._dim) / count).clamp_min_(0)
        if count == 1:
            model_share.zero_()  # anything else is rounding
        return Classification(mean, total, model_share, self.moments.variance.mean(self._dim), (count,) * len(mean))

"""Running statistics, into which samples are folded and then dropped. All are float32 or better."""

import math

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling import fused
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import in_parts_that_fit
from vision_uq.sampling.statistics import Statistics, class_entropy, class_statistics, scratch_copy

_MOST_WAITING = 64


class Moments:
    """Mean and variance over the first axis."""

    def __init__(self) -> None:
        self._folded: Statistics | None = None

    @property
    def count(self) -> int:
        return self._folded.count if self._folded else 0

    def add(self, chunk: Tensor) -> None:
        """Fold in samples (t, ...)."""
        self.merge(Statistics.of(scratch_copy(chunk), entropies=torch.zeros((), device="cpu")))

    @property
    def statistics(self) -> Statistics:
        assert self._folded is not None
        return self._folded

    @property
    def mean(self) -> Tensor:
        return self.statistics.mean

    @property
    def variance(self) -> Tensor:
        """Divided by the number of samples, so one sample gives 0."""
        return self.statistics.squares / self.count

    def largest_standard_error(self) -> float:
        """Of any element of the mean. On a GPU, this waits for the device."""
        return math.sqrt(float(self.variance.max()) / (self.count - 1)) if self.count > 1 else math.inf

    def merge(self, added: Statistics) -> None:
        """Fold in the statistics of further samples, which are overwritten."""
        self._folded = added if self._folded is None else self._folded.merged(added)


class ClassMoments(Moments):
    """Statistics of class probabilities, taken in one sweep over the samples.

    Outputs are logits of exclusive classes (`softmax`), logits of independent ones (`sigmoid`, whose entropies add up
    over the classes), or probabilities of exclusive classes already (`none`). `class_dim` counts axes of (B, ...).
    With `size`, outputs are maps (B, C, h, w) that are first scaled to (B, C, *size). Samples wait until they take
    `scratch_bytes`, since many together cost far less than each alone.
    """

    def __init__(
        self,
        activation: str = "softmax",
        class_dim: int = 1,
        size: tuple[int, int] | None = None,
        scratch_bytes: int = 2**25,
    ) -> None:
        super().__init__()
        self._activation = activation
        self._class_dim = class_dim
        self.size = size
        self._scratch_bytes = scratch_bytes
        # The first `_waiting` samples of the `_buffer` have not been folded yet.
        self._buffer = torch.empty(0)
        self._waiting = 0

    def add(self, chunk: Tensor) -> None:
        """Fold in outputs (t, B, ...)."""
        axes = chunk.ndim - 1
        if not -axes < self._class_dim < axes or self._class_dim == 0:
            raise SamplingError(f"class_dim={self._class_dim} is no class axis of outputs {tuple(chunk.shape[1:])}.")
        chunk = chunk.movedim(1 + self._class_dim % axes, 2)
        if self._activation == "softmax" and chunk.shape[2] == 1:
            raise SamplingError("Softmax over one channel is always 1. Use activation='sigmoid'.")
        # The members of an ensemble may give maps of different sizes.
        if self._buffer.shape[1:] != chunk.shape[1:] or self._waiting + len(chunk) > len(self._buffer):
            self._fold_waiting()
            room = min(_MOST_WAITING, self._scratch_bytes // max(1, chunk[0].nbytes))
            if room < 2 * len(chunk):
                self._fold(chunk)
                return
            self._buffer = chunk.new_empty(room, *chunk.shape[1:])
        self._buffer[self._waiting : self._waiting + len(chunk)] = chunk
        self._waiting += len(chunk)

    @property
    def count(self) -> int:
        return super().count + self._waiting

    @property
    def statistics(self) -> Statistics:
        """With the classes as axis 1."""
        self._fold_waiting()
        return super().statistics

    def result(self) -> Classification:
        found = self.statistics
        mean = found.mean.clamp(0, 1)
        total = class_entropy(mean, 1, self._activation)
        model_share = (total - found.entropies[:, 0] / found.count).clamp_min(0)
        if found.count == 1:
            model_share = torch.zeros_like(total)  # anything else is rounding
        variance = found.squares.mean(dim=1) / found.count
        counts = (found.count,) * (1 if torch.compiler.is_exporting() else len(mean))  # a traced batch has no length
        return Classification(mean.movedim(1, self._class_dim), total, model_share, variance, counts)

    def _fold_waiting(self) -> None:
        if self._waiting:
            self._fold(self._buffer[: self._waiting])
        self._buffer = torch.empty(0)
        self._waiting = 0

    def _fold(self, outputs: Tensor) -> None:
        size = None if outputs.shape[3:] == self.size else self.size
        is_fused = fused.is_usable(outputs, self._activation, size)
        take = fused.class_statistics if is_fused else class_statistics
        at_once = len(outputs)
        if not (is_fused or outputs.is_cpu):
            # Here samples exist at full size, so only as many are taken at once as fit the scratch space.
            sample_bytes = 4 * math.prod((*outputs.shape[1:3], *(size or outputs.shape[3:])))
            at_once = max(1, self._scratch_bytes // sample_bytes)

        def of_images(by_image: Tensor) -> list[Tensor]:
            found = take(by_image.transpose(0, 1), self._activation, size)
            return [found.mean, found.squares, found.entropies]

        for group in outputs.split(at_once):
            self.merge(Statistics(len(group), *in_parts_that_fit(of_images, [group.transpose(0, 1)])))

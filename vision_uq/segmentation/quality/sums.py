"""An image's maps, reduced to the few numbers for each class from which its quality is told."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class ClassSums:
    """Sums (B, C) over the `pixels` (B, 1), where p is a class's raw probability and I the mutual information.

    `area` counts the pixels that have the class as their label, `mass` sums p, and `overlap` sums p over those pixels.
    `sure` and `possible` count where p passes about 0.9 and 0.1. `spread` sums p (1 - p). To first order, the samples'
    variance of p is twice I p (1 - p): `variance` sums that product, and `deviation` its root. `peak` is the largest p,
    and `trough` the smallest.
    """

    pixels: Tensor
    area: Tensor
    mass: Tensor
    overlap: Tensor
    sure: Tensor
    possible: Tensor
    spread: Tensor
    variance: Tensor
    deviation: Tensor
    peak: Tensor
    trough: Tensor

    @classmethod
    def of(cls, raw: Tensor, labels: Tensor, information: Tensor, known: Tensor | None = None) -> "ClassSums":
        """From probabilities (B, C, H, W) and maps (B, H, W). With `known`, only those pixels count."""

        def total(x: Tensor) -> Tensor:
            return x.sum(dim=3).sum(dim=2)  # by rows, or a runtime that adds in order would lose the small terms

        counted = torch.ones_like(raw[:, :1]) if known is None else known[:, None].float()
        own = (labels[:, None] == torch.arange(raw.shape[1], device=raw.device)[:, None, None]).float()
        if known is not None:
            raw, own = raw * counted, own * counted
        spread = (raw * (1 - raw)).clamp_min_(0)
        variance = spread * information[:, None]
        # Ramps and not steps, so that rounding moves no count.
        sure, possible = (total((raw - start).clamp_(0.0, 0.1)) * 10 for start in (0.85, 0.05))
        return cls(
            pixels=total(counted),
            area=total(own),
            mass=total(raw),
            overlap=total(raw * own),
            sure=sure,
            possible=possible,
            spread=total(spread),
            variance=total(variance),
            deviation=total(variance.sqrt()),
            peak=raw.amax(dim=(2, 3)),
            trough=raw.amin(dim=(2, 3)),
        )

    def __getitem__(self, rows: np.ndarray) -> "ClassSums":
        return ClassSums(**{name: x[torch.from_numpy(rows)] for name, x in vars(self).items()})

    def __add__(self, other: "ClassSums") -> "ClassSums":
        """Of two parts of the same images."""
        sums = {name: x + getattr(other, name) for name, x in vars(self).items()}
        extremes = {"peak": self.peak.maximum(other.peak), "trough": self.trough.minimum(other.trough)}
        return ClassSums(**sums | extremes)

    def unbiased(self, samples: int) -> "ClassSums":
        """Few samples understate their own variance."""
        gain = samples / max(1, samples - 1)
        return ClassSums(**vars(self) | {"variance": self.variance * gain, "deviation": self.deviation * gain**0.5})

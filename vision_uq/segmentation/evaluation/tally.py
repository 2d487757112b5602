"""Counts that add up: on the device, without its ever being waited for, and then across processes."""

from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from vision_uq.runtime.devices import fetch

# Up to this many bins, each row of pixels is counted apart, so that a GPU's threads do not queue at one address.
_FEW_BINS = 512


class Sum:
    """A running total. It stays on the device of what is added, until `value` is read."""

    def __init__(self, *shape: int, dtype: type = np.float64) -> None:
        self._value: np.ndarray = np.zeros(shape, dtype)
        self._pending: Tensor | None = None

    def add(self, x: Tensor) -> None:
        self._pending = x if self._pending is None else self._pending + x

    @property
    def value(self) -> np.ndarray:
        if self._pending is not None:
            self._value += fetch({"sum": self._pending})()["sum"].numpy()
            self._pending = None
        return self._value

    def __add__(self, other: "Sum") -> "Sum":
        self._value = self.value + other.value
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.value, "_pending": None}


def histogram(places: Tensor, bins: int, weights: Tensor | None = None) -> Tensor:
    """For each image, (B, bins): how many of its `places` (B, H, W) are each bin, or the float64 sum of their weights.

    A place of `bins` is left out. `torch.bincount` would make the host wait.
    """
    shape = places.shape if bins <= _FEW_BINS else (len(places), 1, places.shape[1:].numel())
    added = places.new_ones(()).expand(shape) if weights is None else weights.reshape(shape).double()
    return added.new_zeros(*shape[:2], bins + 1).scatter_add_(2, places.reshape(shape), added).sum(dim=1)[:, :bins]


class Tally:
    """`SUMS` names the attributes that add up: numbers, sums, other tallies, and lists or dicts of those."""

    SUMS: ClassVar[tuple[str, ...]]

    def merge(self, other: Self) -> None:
        """Count the other's frames too."""
        for name in self.SUMS:
            setattr(self, name, _sum(getattr(self, name), getattr(other, name)))


def _sum(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, Tally):
        ours.merge(theirs)
        return ours
    if isinstance(ours, dict):
        return ours | {key: _sum(ours[key], value) if key in ours else value for key, value in theirs.items()}
    if isinstance(ours, list):
        return [_sum(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours + theirs

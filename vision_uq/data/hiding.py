"""Renumbering classes by name. Hiding some from a model shows whether it notices what it was never taught."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from vision_uq.data.dataset import Dataset, Frame, Sample
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.masks import VOID
from vision_uq.drawing.colours import Colour
from vision_uq.runtime.errors import ConfigError


@dataclass(frozen=True, eq=False, repr=False)
class _Renumbered(Dataset):
    source: Dataset = field(kw_only=True)

    def with_intensity(self, intensity: IntensityMapping) -> Dataset:
        source = self.source.with_intensity(intensity)
        return replace(super().with_intensity(intensity), source=source)  # type: ignore[call-arg]

    def photo(self, frame: Frame) -> np.ndarray:
        return self.source.photo(frame)

    def photo_size(self, frame: Frame) -> tuple[int, int]:
        return self.source.photo_size(frame)

    def read(self, frame: Frame) -> Sample:
        sample = self.source.read(frame)
        names = self.source.classes
        assert sample.mask is not None
        table = np.array([self.classes.index(name) if name in self.classes else VOID for name in names], np.uint8)
        known = sample.mask != self.source.ignore_index
        mask = np.where(known, table[np.where(known, sample.mask, 0)], np.uint8(VOID))
        return replace(sample, mask=mask, unknown=known & (mask == VOID) if VOID in table else None)


def hide_classes(data: Dataset, hidden: Sequence[str]) -> Dataset:
    """The data without these classes: their pixels are void in each sample's `mask`, and true in its `unknown`."""
    if not hidden:
        return data
    if missing := [name for name in hidden if name not in data.classes]:
        raise ConfigError(f"There is no class '{missing[0]}' to hide. The data has: {', '.join(data.classes)}.")
    kept = [(name, colour) for name, colour in zip(data.classes, data.colours, strict=True) if name not in hidden]
    if len(kept) < 2:
        raise ConfigError("data.hidden_classes must leave at least two classes.")
    classes, colours = zip(*kept, strict=True)
    return with_classes(data, classes, colours)


def with_classes(data: Dataset, classes: tuple[str, ...], colours: tuple[Colour, ...]) -> Dataset:
    """The data with its masks in these classes, matched by name. Those of its own that are not among them are void."""
    renamed = replace(data, classes=classes, colours=colours, ignore_index=VOID)
    return _Renumbered(**{entry.name: getattr(renamed, entry.name) for entry in fields(Dataset)}, source=data)

"""Drawing a segmentation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vision_uq.drawing.colours import Colour, heat_map
from vision_uq.drawing.overlays import blend_labels, mark_unknown, panel
from vision_uq.segmentation.maps import map_named
from vision_uq.segmentation.unknown.objects import without_specks

UNKNOWN_MASK = "unknown_mask"


@dataclass(frozen=True, eq=False)
class Pictures:
    """A photo (H, W, 3) with its `labels` (H, W), and as many of its `maps` (H, W) as are to be drawn.

    If `UNKNOWN_MASK` is among those, its objects are marked.
    """

    image: np.ndarray
    labels: np.ndarray
    maps: Mapping[str, np.ndarray]
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]

    def overlay(self) -> np.ndarray:
        blended = blend_labels(self.image, self.labels, self.colours)
        return mark_unknown(blended, self.image, without_specks(self.maps[UNKNOWN_MASK])) if self._marks else blended

    def heat_map(self, measure: str) -> np.ndarray:
        entry = map_named(measure)
        if measure not in self.maps:
            raise entry.missing()
        return heat_map(self.maps[measure], entry.maximum(len(self.classes)))

    def panel(self, measure: str) -> np.ndarray:
        entry = map_named(measure)
        tiles = {"photo": self.image, "labels": self.overlay(), entry.label: self.heat_map(measure)}
        return panel(tiles, self.classes, self.colours, entry.maximum(len(self.classes)), self._marks)

    @property
    def _marks(self) -> bool:
        return UNKNOWN_MASK in self.maps

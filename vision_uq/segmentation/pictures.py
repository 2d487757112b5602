"""Drawing a segmentation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vision_uq.drawing.colours import Colour, heat_map
from vision_uq.drawing.overlays import blend_labels, panel
from vision_uq.segmentation.maps import map_named


@dataclass(frozen=True, eq=False)
class Pictures:
    """A photo (H, W, 3) with its `labels` (H, W), and as many of its `maps` (H, W) as are to be drawn."""

    image: np.ndarray
    labels: np.ndarray
    maps: Mapping[str, np.ndarray]
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]

    def overlay(self) -> np.ndarray:
        return blend_labels(self.image, self.labels, self.colours)

    def heat_map(self, measure: str) -> np.ndarray:
        maximum = map_named(measure).maximum(len(self.classes))
        return heat_map(self.maps[measure], maximum)

    def panel(self, measure: str) -> np.ndarray:
        entry = map_named(measure)
        tiles = {"photo": self.image, "labels": self.overlay(), entry.label: self.heat_map(measure)}
        return panel(tiles, self.classes, self.colours, entry.maximum(len(self.classes)))

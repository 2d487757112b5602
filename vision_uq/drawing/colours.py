"""Class colours and the heat scale."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

Colour = tuple[int, int, int]

# CamVid's customary colours.
_STREET_COLOURS = {
    "sky": (128, 128, 128),
    "building": (128, 0, 0),
    "pole": (192, 192, 128),
    "road": (128, 64, 128),
    "pavement": (60, 40, 222),
    "tree": (128, 128, 0),
    "sign": (192, 128, 128),
    "fence": (64, 64, 128),
    "car": (64, 0, 128),
    "pedestrian": (64, 64, 0),
    "bicyclist": (0, 128, 192),
}
_GOLDEN_TURN = 0.381966


def class_colours(classes: Sequence[str]) -> tuple[Colour, ...]:
    """CamVid's colours where every class is one of CamVid's; otherwise hues that stay far apart."""
    if all(name in _STREET_COLOURS for name in classes):
        return tuple(_STREET_COLOURS[name] for name in classes)
    shades = (
        colorsys.hsv_to_rgb(0.6 + i * _GOLDEN_TURN, 0.75, 0.95 - 0.22 * (i // 4 % 3)) for i in range(len(classes))
    )
    return tuple((round(255 * r), round(255 * g), round(255 * b)) for r, g, b in shades)


def colour_labels(labels: np.ndarray, colours: Sequence[Colour]) -> np.ndarray:
    """Paint labels (H, W). Values that are no class, such as void, are black."""
    table = np.array([*colours, (0, 0, 0)], np.uint8)
    return table[np.minimum(labels.astype(np.intp), len(colours))]


def heat_map(values: np.ndarray, maximum: float) -> np.ndarray:
    """Paint values (H, W) from black at 0 to pale yellow at `maximum`, whatever their own range."""
    levels = np.round(255 * np.clip(values / maximum, 0, 1)).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)

"""The demo's picture: what a segmenter and a tracker say of the rendered street."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from vision_uq.runtime.files import replacing


def write_front_page(path: Path, tiles: Mapping[str, np.ndarray], strip: np.ndarray) -> None:
    """RGB `tiles` side by side under their titles, above one wide picture."""
    heights = [next(iter(tiles.values())).shape[0] / next(iter(tiles.values())).shape[1] / len(tiles) + 0.03]
    heights.append(strip.shape[0] / strip.shape[1])
    figure = Figure(figsize=(10, 10 * sum(heights)), layout="constrained")
    panels = figure.subplot_mosaic([list(tiles), ["strip"] * len(tiles)], height_ratios=heights)
    for title, picture in {**tiles, "strip": strip}.items():
        panels[title].imshow(picture, interpolation="lanczos")
        panels[title].set_axis_off()
        panels[title].set_title(title if title in tiles else "", fontsize=11)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)

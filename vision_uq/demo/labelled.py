"""Rendered photos and their masks as a data set on disk."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from vision_uq.data.images import write_image
from vision_uq.runtime.files import write_text
from vision_uq.runtime.progress import track

# From a frame's number within its split to its photo and its mask.
Render = Callable[[int], tuple[np.ndarray, np.ndarray]]


def write_labelled(folder: Path, classes: Sequence[str], counts: Mapping[str, int], render: Render) -> None:
    """Write so many frames for each split, into `folder/SPLIT/images` and `folder/SPLIT/masks`."""
    frames = [(split, number) for split, count in counts.items() for number in range(count)]
    for split, number in track(frames, f"Rendering the {folder.name}"):
        for kind, pixels in zip(("images", "masks"), render(number), strict=True):
            write_image(folder / split / kind / f"{split}_{number:03d}.png", pixels)
    write_text(folder / "classes.txt", "\n".join(classes) + "\n")

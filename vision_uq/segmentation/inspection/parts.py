"""What a labelled photo says of its part: good, or defective in these ways."""

from collections.abc import Sequence

import numpy as np

from vision_uq.data.dataset import Sample
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.quality.scoring import foreground


def background_of(classes: Sequence[str]) -> int | None:
    """The index of the class that is no defect. A street scene has none."""
    return next(iter({*range(len(classes))} - {*foreground(classes)}), None)


def require_background(classes: Sequence[str]) -> int:
    """`background_of`, or an error with the cure."""
    if (background := background_of(classes)) is None:
        raise ConfigError(
            f"Inspection needs a class for what is no defect, and none of {', '.join(classes[:6])} is known as that. "
            "Name it background in the data's list of classes or in data.classes, and train with those names."
        )
    return background


def defects_in(sample: Sample, classes: Sequence[str], void: int) -> tuple[int, ...] | None:
    """The classes that the sample's mask holds, background aside. A good part has none.

    None stands for a photo that is neither: its mask is all void, or holds a class that is hidden from the model.
    """
    assert sample.mask is not None
    held = [index for index in np.unique(sample.mask).tolist() if index != void]
    if not held or (sample.unknown is not None and sample.unknown.any()):
        return None
    return tuple(index for index in held if index != background_of(classes))

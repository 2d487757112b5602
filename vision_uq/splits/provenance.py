"""What a model file says of the data that trained it. It holds no path, since users hand the file on."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from vision_uq.data.intensity import IntensityMapping
from vision_uq.geometry.cameras import Camera
from vision_uq.splits.manifest import Manifest


@dataclass(frozen=True)
class Provenance:
    """The training data's `format` and number of `frames`, the `data.*` settings it was read with, and its manifest.

    `folder_digest` recognises the data's folder without naming it. A wrapped network has none.
    """

    folder_digest: str = ""
    format: str = ""
    frames: int = 0
    manifest: Manifest = field(default_factory=Manifest)
    ignore_index: int | None = None
    camera: Camera | None = None
    hidden_classes: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None
    labels_on: str | None = None
    masks: str | None = None
    binary: bool | None = None
    window: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None
    groups: str | None = None
    find_copies: bool = True

    @property
    def intensity(self) -> IntensityMapping:
        """How the model reads photos of more than 8 bits or 3 channels."""
        return IntensityMapping(self.window, self.bands)


def folder_digest(folder: Path) -> str:
    """A hash of the absolute path."""
    return hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]

"""Learning what the calibration frames look like, from the same pass that scores them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.novelty import folds_of
from vision_uq.data.spacing import evenly_spaced
from vision_uq.runtime.devices import fetch, to_device
from vision_uq.runtime.progress import track
from vision_uq.segmentation.calibration.premise import Reference
from vision_uq.segmentation.inference.tiling import median_of_tiles
from vision_uq.segmentation.unknown.fitting import BANDWIDTH, PATCHES, ROUNDING
from vision_uq.segmentation.unknown.prototypes import Prototypes

# Of each photo, about this many patches are kept, from at most this many of its tiles.
_PATCHES_A_PHOTO, _MOST_TILES = 256, 8


class PatchRecorder:
    """Stands in for the `Reference` that is still to be fitted, and keeps a draw from each photo's patches."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)
        self._tiles: list[Tensor] = []
        # For each photo: (tiles, patches, D).
        self._photos: list[Tensor] = []

    def __call__(self, patches: Tensor) -> Tensor:
        """Take the patches (B, N, D) of a batch, or of one of its tiles. The distance that it gives is 0."""
        drawn = torch.randperm(patches.shape[1], generator=self._generator)[:_PATCHES_A_PHOTO]
        self._tiles.append(patches[:, to_device(drawn, patches.device)].half())
        return patches.new_zeros(len(patches))

    def end_batch(self) -> None:
        count = min(len(self._tiles), _MOST_TILES)
        chosen = evenly_spaced(len(self._tiles), count)
        self._photos += torch.stack([self._tiles[index][:, : _PATCHES_A_PHOTO // count] for index in chosen], dim=1)
        self._tiles = []

    def fit(self, groups: np.ndarray, unspoilt: np.ndarray) -> tuple[Reference, np.ndarray]:
        """The reference of the `unspoilt` (N,) photos, and each photo's distance (N,) from those of other groups."""
        photos = list(fetch({str(row): x for row, x in enumerate(self._photos)})().values())
        # The frames of a single group can only be compared with each other.
        units = groups if groups.max() else np.cumsum(unspoilt) - 1
        folds = folds_of(units.max() + 1)[units]
        share = max(1, PATCHES // int(unspoilt.sum()))

        def prototypes(chosen: np.ndarray) -> Prototypes:
            rows = np.flatnonzero(chosen if chosen.any() else unspoilt)
            return Prototypes.fit(torch.cat([photos[row].transpose(0, 1).flatten(0, 1)[:share] for row in rows]))

        others = [prototypes(unspoilt & (folds != fold)) for fold in track(range(folds.max() + 1), "Comparing frames")]
        bandwidth = _bandwidth([(others[folds[row]], photos[row]) for row in np.flatnonzero(unspoilt)])
        distances = [
            float(median_of_tiles(Reference(others[fold], bandwidth)(tiles.float()), dim=0))
            for fold, tiles in zip(folds, photos, strict=True)
        ]
        return Reference(prototypes(unspoilt), bandwidth), np.array(distances)


def _bandwidth(pairs: Sequence[tuple[Prototypes, Tensor]]) -> float:
    """From the patches of some photos, each with prototypes that they have not shaped."""
    nearest = [float(prototypes.distances(patches.float()).amin(dim=-1).mean()) for prototypes, patches in pairs]
    return max(ROUNDING, BANDWIDTH * float(np.mean(nearest)))

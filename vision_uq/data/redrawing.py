"""A pose regressor knows one camera, so photos from another are redrawn as that one would see them."""

from dataclasses import replace
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.data.dataset import Sample
from vision_uq.data.preprocessing import as_batch, as_image, unit_range
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.devices import to_device


def redraw(images: Tensor, camera: Camera | None, known: Camera | None) -> Tensor:
    """RGB images (B, 3, H, W) of `camera` as `known` sees them. They are returned as they are if that is the same."""
    if not (camera and known) or camera.is_like(known):
        return images
    grid = _grid(camera, known, images.device).expand(len(images), -1, -1, -1)
    images = F.interpolate(unit_range(images), (known.height, known.width), mode="bilinear", antialias=True)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def redraw_sample(sample: Sample, known: Camera | None) -> Sample:
    if not (sample.camera and known) or sample.camera.is_like(known):
        return sample
    return replace(sample, image=as_image(redraw(as_batch(sample.image), sample.camera, known)), camera=known)


@lru_cache(maxsize=8)
def _grid(camera: Camera, known: Camera, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(camera.sampling_grid(known)), device)

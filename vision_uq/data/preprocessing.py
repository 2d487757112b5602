"""From a photo to a network's input, the same way in training and in use."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.data.dataset import Sample
from vision_uq.runtime.errors import ConfigError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preprocessing:
    """Scale to `size`, take the central `crop` if there is one (both are height, width), and normalise RGB."""

    size: tuple[int, int]
    crop: tuple[int, int] | None = None
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD

    def __post_init__(self) -> None:
        if not all(32 <= inner <= outer for inner, outer in zip(self.input_size, self.size, strict=True)):
            raise ConfigError(f"The input {self.input_size} must be at least 32 pixels a side and fit in {self.size}.")

    @property
    def input_size(self) -> tuple[int, int]:
        return self.crop or self.size

    def __call__(self, images: Tensor) -> Tensor:
        """RGB (B, 3, H, W), as uint8 or as floats in [0, 1], to float32 (B, 3, *input_size)."""
        return self.normalise(self._scale(images)[(..., *self.central_window())])

    def central_window(self) -> tuple[slice, slice]:
        """The rows and columns that the crop keeps of a scaled image."""
        (height, width), (rows, columns) = self.size, self.input_size
        top, left = (height - rows) // 2, (width - columns) // 2
        return slice(top, top + rows), slice(left, left + columns)

    def normalise(self, images: Tensor) -> Tensor:
        """The last step alone, for images (B, 3, *input_size). The result is laid out channels-last."""
        mean, std = (
            torch.tensor(values).view(3, 1, 1).to(images.device, non_blocking=True) for values in (self.mean, self.std)
        )
        return ((unit_range(images) - mean) / std).contiguous(memory_format=torch.channels_last)

    def scale_sample(self, sample: Sample) -> Sample:
        """The first step alone: image, mask and camera at `size`."""
        if sample.image.shape[:2] == self.size:
            return sample
        height, width = self.size
        image = self._scale(as_batch(sample.image))[0].mul(255).round().byte().permute(1, 2, 0).numpy()
        mask = sample.mask
        if mask is not None:
            mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        camera = sample.camera.resized(width, height) if sample.camera else None
        return replace(sample, image=np.ascontiguousarray(image), mask=mask, camera=camera)

    def _scale(self, images: Tensor) -> Tensor:
        images = unit_range(images)
        if images.shape[2:] == self.size:
            return images
        return F.interpolate(images, self.size, mode="bilinear", antialias=True)


def unit_range(images: Tensor) -> Tensor:
    """float32 in [0, 1], from uint8 or from floats in that range."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


def as_batch(image: np.ndarray) -> Tensor:
    """(H, W, 3) to (1, 3, H, W)."""
    return torch.from_numpy(np.array(image, order="C")).unsqueeze(0).permute(0, 3, 1, 2)

"""From a photo to a network's input, the same way in training and in use."""

import math
import numbers
import operator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.data.dataset import Sample
from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import ConfigError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# The weights of red, green and blue in grey, as in BT.601.
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preprocessing:
    """Scale to `size`, take the central `crop` if there is one (both are height, width), and normalise RGB.

    Without a `size`, which only a user's own network may lack, a photo keeps its own. A `tiled` model scales no photo,
    and sees crops of `size`. With one `mean` and one `std`, the network gets one channel of grey. With `bgr`,
    it gets the normalised channels in reverse.
    """

    size: tuple[int, int] | None
    crop: tuple[int, int] | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    tiled: bool = False
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise ConfigError(f"size is (height, width) in pixels, not {self.size}.")
        if self.crop and not all(inner <= outer for inner, outer in zip(self.crop, self.scaled_size, strict=True)):
            raise ConfigError(f"The crop {self.crop} must fit in {self.size}.")
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean) or min(self.std) <= 0:
            raise ConfigError(
                "mean and std each hold three numbers for RGB in [0, 1], or one for grey. Those of std are positive."
            )
        if self.bgr and len(self.mean) == 1:
            raise ConfigError("bgr is for a network that takes three channels, and one mean is for grey. Leave it out.")

    @classmethod
    def checked(cls, size: Any, mean: Any, std: Any) -> "Preprocessing":
        """From a user's numbers, lists, arrays or tensors."""
        try:
            sides = None if size is None else tuple(map(operator.index, size))
            mean, std = (tuple(map(float, [x] if isinstance(x, numbers.Real) else x)) for x in (mean, std))
            return cls(sides, None, mean, std)  # type: ignore[arg-type]
        except TypeError as error:
            raise ConfigError(
                "size is (height, width) in whole pixels, and mean and std are one or three numbers each."
            ) from error

    @property
    def scaled_size(self) -> tuple[int, int]:
        """`size`, where there has to be one."""
        assert self.size is not None
        return self.size

    @property
    def input_size(self) -> tuple[int, int]:
        return self.crop or self.scaled_size

    def __call__(self, images: Tensor) -> Tensor:
        """RGB (B, 3, H, W), as uint8 or as floats in [0, 1], to float32 (B, 3 or 1, *input_size)."""
        return self.normalise(self.framed(images))

    def framed(self, images: Tensor) -> Tensor:
        """Scaled and cropped, but not yet normalised: RGB (B, 3, *input_size) in [0, 1]."""
        return self._scale(images)[(..., *self.central_window())]

    def central_window(self) -> tuple[slice, slice]:
        """The rows and columns that the crop keeps of a scaled image."""
        if not self.crop:
            return slice(None), slice(None)
        height, width = self.scaled_size
        rows, columns = self.crop
        top, left = (height - rows) // 2, (width - columns) // 2
        return slice(top, top + rows), slice(left, left + columns)

    def normalise(self, images: Tensor) -> Tensor:
        """The last step alone, for images (B, 3, *input_size). The result is laid out channels-last."""
        mean, std = to_device(torch.tensor([self.mean, self.std]).view(2, -1, 1, 1), images.device)
        images = unit_range(images)
        if len(self.mean) == 1:
            images = (images * to_device(torch.tensor(LUMA).view(3, 1, 1), images.device)).sum(1, keepdim=True)
        images = (images - mean) / std
        return (images.flip(1) if self.bgr else images).contiguous(memory_format=torch.channels_last)

    def scale_sample(self, sample: Sample) -> Sample:
        """The first step alone: image, mask and camera at `size`."""
        if self.tiled or self.size in (None, sample.image.shape[:2]):
            return sample
        height, width = self.scaled_size
        image = as_image(self._scale(as_batch(sample.image)))
        mask = sample.mask
        if mask is not None:
            mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        camera = sample.camera.resized(width, height) if sample.camera else None
        return replace(sample, image=image, mask=mask, camera=camera)

    def shrink_sample(self, sample: Sample) -> Sample:
        """`scale_sample`, for a photo with more pixels than the network sees."""
        return self.scale_sample(sample) if self.size and sample.image[..., 0].size > math.prod(self.size) else sample

    def _scale(self, images: Tensor) -> Tensor:
        images = unit_range(images)
        if self.size is None or images.shape[2:] == self.size:
            return images
        return F.interpolate(images, self.size, mode="bilinear", antialias=True)


def unit_range(images: Tensor) -> Tensor:
    """float32 in [0, 1], from uint8 or from floats in that range."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


def as_batch(image: np.ndarray) -> Tensor:
    """(H, W, 3) to (1, 3, H, W)."""
    return torch.from_numpy(np.array(image, order="C")).unsqueeze(0).permute(0, 3, 1, 2)


def as_image(batch: Tensor) -> np.ndarray:
    """Floats (1, 3, H, W) in [0, 1] to uint8 (H, W, 3)."""
    return batch[0].mul(255).round().byte().permute(1, 2, 0).contiguous().numpy()

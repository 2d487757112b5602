"""Crops of a photo at its own scale, for models that are trained on them and predict in tiles."""

import math
from dataclasses import replace

import cv2
import numpy as np

from vision_uq.data.dataset import Sample
from vision_uq.runtime.background import Indexed

# This share of the random crops is centred on a class that is drawn evenly. Otherwise small classes would be missed.
_ON_A_CLASS = 0.7


def crop(
    sample: Sample, size: tuple[int, int], centre: np.ndarray | None = None, zoom: float = 1.0, degrees: float = 0.0
) -> Sample:
    """The view of `size` (height, width) about `centre` (row, column), which is moved so that the view fits.

    The default is the photo's middle. Past their edge, photo and mask are mirrored, as in tiled prediction.
    """
    sides = np.array(sample.image.shape[:2])
    half = (np.array(size) - 1) / 2
    reach = np.minimum(half / zoom, (sides - 1) / 2)
    centre = np.clip((sides - 1) / 2 if centre is None else centre, reach, sides - 1 - reach)
    cos, sin = math.cos(math.radians(degrees)) / zoom, math.sin(math.radians(degrees)) / zoom
    linear = np.array([[cos, -sin], [sin, cos]])
    # A shift by whole pixels leaves a view that is neither turned nor zoomed as sharp as the photo.
    to_photo = np.c_[linear, np.floor(centre[::-1] - linear @ half[::-1] + 0.5)]

    def warp(pixels: np.ndarray, kind: int) -> np.ndarray:
        flags = kind | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, to_photo, size[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)

    mask = None if sample.mask is None else warp(sample.mask, cv2.INTER_NEAREST)
    return replace(sample, image=warp(sample.image, cv2.INTER_CUBIC), mask=mask)


def random_centre(sample: Sample, size: tuple[int, int], ignore_index: int, rng: np.random.Generator) -> np.ndarray:
    """(row, column) for a `crop` of this size. Most such crops hold a class other than the photo's commonest."""
    anywhere = rng.uniform(0, sample.image.shape[:2])
    if sample.mask is None or rng.random() > _ON_A_CLASS:
        return anywhere
    classes, counts = np.unique(sample.mask[sample.mask != ignore_index], return_counts=True)
    if len(classes) < 2:
        return anywhere
    pixel = rng.choice(np.flatnonzero(sample.mask == rng.choice(np.delete(classes, counts.argmax()))))
    return np.array(divmod(pixel, sample.mask.shape[1])) + rng.uniform(-0.4, 0.4, 2) * size


class Crops:
    """`each` crops of `size` from every photo, at places that repeat. Those of one photo are neighbours."""

    def __init__(self, photos: Indexed[Sample], size: tuple[int, int], each: int) -> None:
        self._photos = photos
        self._size = size
        self._each = each

    def __len__(self) -> int:
        return len(self._photos) * self._each

    def __getitem__(self, index: int) -> Sample:
        sample = self._photos[index // self._each]
        return crop(sample, self._size, np.random.default_rng(index).uniform(0, sample.image.shape[:2]))

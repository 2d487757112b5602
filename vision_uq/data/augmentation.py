"""Random views of a sample, whose mask or pose stays true."""

import os
import random
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.dataset import Sample
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings import AugmentationSettings

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or the import asks the network for its latest version
import albumentations as A


class Augmentation:
    """Turns a sample into a view at the network's input size. A view depends on its key alone."""

    def __init__(self, settings: AugmentationSettings, preprocessing: Preprocessing, ignore_index: int) -> None:
        if settings.colour < 0 or not 0 < settings.zoom[0] <= settings.zoom[1]:
            raise ConfigError("augment.colour cannot be negative, and augment.zoom must be a positive [low,high].")
        self._settings, self._preprocessing = settings, preprocessing
        steps: list = [A.HorizontalFlip(p=0.5)] if settings.flip else []
        self._moves_pixels = settings.flip or tuple(settings.zoom) != (1.0, 1.0)
        if tuple(settings.zoom) != (1.0, 1.0):
            steps += [
                A.RandomScale(
                    (settings.zoom[0] - 1, settings.zoom[1] - 1), mask_interpolation=cv2.INTER_NEAREST_EXACT, p=1
                ),
                A.PadIfNeeded(*preprocessing.size, position="random", fill=114, fill_mask=ignore_index),
            ]
        steps.append(A.RandomCrop(*preprocessing.input_size))
        if strength := settings.colour:
            steps.append(A.ColorJitter(strength, strength, strength, hue=min(0.5, strength / 10), p=0.8))
        self._pipeline = A.Compose(steps, strict=True)

    def plain(self, sample: Sample) -> Sample:
        """The view that inference sees."""
        sample = self._preprocessing.scale_sample(sample)
        window = self._preprocessing.central_window()
        return replace(sample, image=sample.image[window], mask=None if sample.mask is None else sample.mask[window])

    def __call__(self, sample: Sample, key: tuple[int, ...]) -> Sample:
        """A random view. `key` is (seed, epoch, index), so views differ across workers and epochs, yet repeat."""
        rng = np.random.default_rng(key)
        sample = self._preprocessing.scale_sample(sample)
        if sample.camera_to_world is not None:
            if self._moves_pixels:
                raise ConfigError("A flipped or zoomed photo has no true pose. Use augment.turn_degrees instead.")
            sample = _turn_camera(sample, np.radians(rng.uniform(-1, 1, 3) * self._settings.turn_degrees))
        # `Compose(seed=...)` would give every transform the same stream, so that they all fire together.
        self._pipeline.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        if sample.mask is None:
            return replace(sample, image=self._pipeline(image=sample.image)["image"])
        view = self._pipeline(image=sample.image, mask=sample.mask)
        return replace(sample, image=view["image"], mask=view["mask"])


def _turn_camera(sample: Sample, turn: np.ndarray) -> Sample:
    """A turn on the spot moves pixels by a homography, whatever their depth. It needs the intrinsics."""
    if sample.camera is None or sample.camera_to_world is None or not turn.any():
        return sample
    rotation, intrinsics = Rotation.from_rotvec(turn).as_matrix(), sample.camera.matrix
    homography = intrinsics @ rotation.T @ np.linalg.inv(intrinsics)
    size = (sample.camera.width, sample.camera.height)
    pose = sample.camera_to_world.copy()
    pose[:3, :3] = pose[:3, :3] @ rotation
    image = cv2.warpPerspective(sample.image, homography, size, borderMode=cv2.BORDER_REFLECT)
    return replace(sample, image=image, camera_to_world=pose)

"""Random views of a sample, whose mask or pose stays true."""

import copy
import os
import random
import re
import threading
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from vision_uq.data.crops import crop, random_centre
from vision_uq.data.dataset import Sample
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.redrawing import redraw_sample
from vision_uq.geometry.cameras import FISHEYE, Camera
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.importing import call_named
from vision_uq.settings.training import AugmentationSettings

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or the import asks the network for its latest version
import albumentations as A


class Augmentation:
    """Turns a sample into a view at the network's input size. A view depends on its key alone."""

    def __init__(
        self,
        settings: AugmentationSettings,
        preprocessing: Preprocessing,
        ignore_index: int,
        camera: Camera | None = None,
    ) -> None:
        """With `camera`, photos from any other are redrawn as that one would see them, as they are in prediction."""
        if settings.colour < 0 or not 0 < settings.zoom[0] <= settings.zoom[1]:
            raise ConfigError("augment.colour cannot be negative, and augment.zoom must be a positive [low,high].")
        self._settings = settings
        self._preprocessing = preprocessing
        self._camera = camera
        self._ignore_index = ignore_index
        self._own = _own_pipeline(settings.pipeline) if settings.pipeline else None
        self._copies = threading.local()
        steps: list = [A.HorizontalFlip(p=0.5)] if settings.flip else []
        steps += [A.VerticalFlip(p=0.5)] if settings.flip_vertical else []
        zooms = tuple(settings.zoom) != (1.0, 1.0)
        self._moves_pixels = bool(steps) or zooms or settings.quarter_turns or _moves_pixels(self._own)
        if zooms and not preprocessing.tiled:
            steps += [
                A.RandomScale(
                    (settings.zoom[0] - 1, settings.zoom[1] - 1), mask_interpolation=cv2.INTER_NEAREST_EXACT, p=1
                ),
                A.PadIfNeeded(*preprocessing.scaled_size, position="random", fill=114, fill_mask=ignore_index),
            ]
        steps.append(A.RandomCrop(*preprocessing.input_size))
        if strength := settings.colour:
            steps.append(A.ColorJitter(strength, strength, strength, hue=min(0.5, strength / 10), p=0.8))
        self._pipeline = A.Compose(steps, strict=True)

    def plain(self, sample: Sample) -> Sample:
        """The view that inference sees. Of a tiled model's many, it is the central one."""
        if self._preprocessing.tiled:
            return crop(sample, self._preprocessing.scaled_size)
        sample = self._preprocessing.scale_sample(redraw_sample(sample, self._camera))
        window = self._preprocessing.central_window()
        return replace(sample, image=sample.image[window], mask=None if sample.mask is None else sample.mask[window])

    def __call__(self, sample: Sample, key: tuple[int, ...]) -> Sample:
        """A random view. `key` is (seed, epoch, photo), so views differ across photos and epochs, yet repeat."""
        rng = np.random.default_rng(key)
        sample = self._preprocessing.scale_sample(redraw_sample(sample, self._camera))
        if sample.camera_to_world is not None:
            if self._moves_pixels:
                raise ConfigError(
                    "A flipped, cropped or warped photo has no true pose. Use augment.turn_degrees instead."
                )
            sample = _turn_camera(sample, np.radians(rng.uniform(-1, 1, 3) * self._settings.turn_degrees))
        # A pipeline holds its random state, so each thread needs its own.
        if not hasattr(self._copies, "pipelines"):
            self._copies.pipelines = copy.deepcopy((self._own, self._pipeline))
        own, standard = self._copies.pipelines
        if own is not None:
            sample = self._preprocessing.scale_sample(_apply(own, sample, rng))
        if sample.mask is not None:
            sample = self._cropped_and_turned(sample, rng)
        return _apply(standard, sample, rng)

    def _cropped_and_turned(self, sample: Sample, rng: np.random.Generator) -> Sample:
        settings = self._settings
        size = self._preprocessing.scaled_size
        degrees = rng.uniform(-1, 1) * settings.turn_degrees if settings.turn_degrees else 0.0
        if self._preprocessing.tiled:
            centre = random_centre(sample, size, self._ignore_index, rng)
            sample = crop(sample, size, centre, rng.uniform(*settings.zoom), degrees)
        elif degrees:
            sample = crop(sample, size, degrees=degrees)
        if settings.quarter_turns:
            assert sample.mask is not None
            turns = int(rng.integers(4))
            image, mask = (np.ascontiguousarray(np.rot90(x, turns)) for x in (sample.image, sample.mask))
            sample = self._preprocessing.scale_sample(replace(sample, image=image, mask=mask))
        return sample


def _apply(pipeline: A.Compose, sample: Sample, rng: np.random.Generator) -> Sample:
    # `Compose(seed=...)` would give every transform the same stream, so that they all fire together.
    pipeline.set_random_state(rng, random.Random(int(rng.integers(2**63))))
    view = pipeline(image=sample.image, **({} if sample.mask is None else {"mask": sample.mask}))
    image = view["image"]
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)):
        raise ConfigError(
            "augment.pipeline must give RGB uint8. Leave out Normalize and ToTensorV2: training does both."
        )
    return replace(sample, image=image, mask=view.get("mask"))


def _own_pipeline(name: str) -> A.Compose:
    """From a file that `albumentations.save` wrote, or from a function."""
    if (suffix := Path(name).suffix.lower()) in (".json", ".yaml", ".yml"):
        try:
            pipeline = A.load(Path(name).expanduser(), "json" if suffix == ".json" else "yaml")
        except (OSError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(
                f"Cannot read augment.pipeline={name} ({cause}). Write it with albumentations.save."
            ) from error
    else:
        pipeline = call_named(name, "augment.pipeline")
    if not isinstance(pipeline, A.BaseCompose | A.BasicTransform):
        raise ConfigError(f"augment.pipeline must give an albumentations.Compose, not {type(pipeline).__name__}.")
    return pipeline if isinstance(pipeline, A.Compose) else A.Compose([pipeline])


def _moves_pixels(transform: object) -> bool:
    if isinstance(transform, A.BaseCompose):
        return any(map(_moves_pixels, transform.transforms))
    # These blank parts of the photo, and count as spatial only because they can blank a mask too.
    return isinstance(transform, A.DualTransform) and not re.search("Dropout|Erasing|Masking", type(transform).__name__)


def _turn_camera(sample: Sample, turn: np.ndarray) -> Sample:
    """A turn on the spot moves pixels in the same way, whatever their depth. It needs the intrinsics."""
    if sample.camera is None or sample.camera_to_world is None or not turn.any():
        return sample
    rotation = Rotation.from_rotvec(turn).as_matrix()
    camera = sample.camera
    pose = sample.camera_to_world.copy()
    pose[:3, :3] = pose[:3, :3] @ rotation
    if camera.model == FISHEYE:
        rays = camera.rays(np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T)
        before = np.c_[rays, np.ones(len(rays))] @ rotation.T
        source = camera.pixels(before[:, :2] / before[:, 2:].clip(min=1e-6)).astype(np.float32)
        x, y = source.T.reshape(2, camera.height, camera.width)
        image = cv2.remap(sample.image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    else:
        homography = camera.matrix @ rotation.T @ np.linalg.inv(camera.matrix)
        size = (camera.width, camera.height)
        image = cv2.warpPerspective(sample.image, homography, size, borderMode=cv2.BORDER_REFLECT)
    return replace(sample, image=image, camera_to_world=pose)

"""EXIF orientation. Photos are always turned upright, and labels made on the stored pixels must turn with them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vision_uq.geometry.cameras import PINHOLE, Camera
from vision_uq.runtime.errors import DataError

UPRIGHT = 1
# What `data.labels_on` can be.
LABELS_ON = ("upright", "stored")
# Clockwise quarter turns to upright. The other orientations mirror the photo.
QUARTER_TURNS = {1: 0, 6: 1, 3: 2, 8: 3}


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored pixels (H, W, ...) as they are meant to be shown."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def made_on_stored(
    photo: Path,
    label_size: tuple[int, int] | None,
    stored_size: tuple[int, int],
    orientation: int,
    labels_on: str | None,
) -> bool:
    """Whether a mask or camera of this (width, height) belongs to the stored pixels. Shapes tell, if they differ."""
    if label_size and orientation > 4 and stored_size[0] != stored_size[1]:
        return (label_size[0] > label_size[1]) == (stored_size[0] > stored_size[1])
    if labels_on is None:
        raise DataError(
            f"{photo} is turned by an EXIF tag, and nothing tells which way up its label is. If the labelling tool "
            "showed the photo turned, set data.labels_on=upright. If it did not, set data.labels_on=stored."
        )
    return labels_on == "stored"


def turn_camera(pose: np.ndarray, camera: Camera | None, orientation: int) -> tuple[np.ndarray, Camera | None]:
    """The camera-to-world pose (4, 4) and intrinsics of the upright photo, from those of the stored one."""
    for _ in range(QUARTER_TURNS[orientation]):
        # The new x axis is the old -y, and the new y axis the old x.
        pose = pose[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]
        camera = camera and _quarter_turn(camera)
    return pose, camera


def lies_across(camera: Camera, size: tuple[int, int]) -> bool:
    """Whether one of the camera and a photo of this (width, height) is a portrait, and the other a landscape."""
    return (camera.width - camera.height) * (size[0] - size[1]) < 0


def camera_for(camera: Camera, size: tuple[int, int], orientation: int = UPRIGHT) -> Camera:
    """The camera as it was held for an upright photo of this (width, height), with this EXIF orientation.

    Without a tag, nothing tells which way it was turned, so the principal point is taken to be central.
    """
    if not lies_across(camera, size):
        return camera
    if orientation in (6, 8):
        for _ in range(QUARTER_TURNS[orientation]):
            camera = _quarter_turn(camera)
        return camera
    k = camera.distortion
    centre = ((camera.height - 1) / 2, (camera.width - 1) / 2)
    radial = (*k[:2], 0.0, 0.0, *k[4:]) if k and camera.model == PINHOLE else k
    return Camera(camera.height, camera.width, camera.fy, camera.fx, *centre, radial, camera.model)


def _quarter_turn(camera: Camera) -> Camera:
    k = camera.distortion
    turned = Camera(camera.height, camera.width, camera.fy, camera.fx, camera.height - 1 - camera.cy, camera.cx)
    # Only a pinhole has tangential coefficients, which turn with it.
    distortion = (*k[:2], k[3], -k[2], *k[4:]) if k and camera.model == PINHOLE else k
    return replace(turned, distortion=distortion, model=camera.model)

"""The smallest capture that `map` can map, for tests that run it many times."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import vision_uq
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose

CAMERA = vision_uq.Camera.centred(256, 192, 210)
POSES = [camera_pose(2 + 0.5 * step, np.sin(step / 2), 40 + 6 * np.cos(step)) for step in range(5)]
OVERRIDES = [
    "device=cpu", "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer1]",
    "model.keypoints=300", "calibration.samples=4", "camera=[256,192,210,210,127.5,95.5]",
]  # fmt: skip


def write_photos(folder: Path, **options) -> Path:
    """Five JPEGs, `0.jpg` to `4.jpg`, saved with Pillow's `options`."""
    folder.mkdir(parents=True)
    renderer = Renderer(build_street())
    for number, pose in enumerate(POSES):
        Image.fromarray(renderer.render(CAMERA, pose).image).save(folder / f"{number}.jpg", quality=95, **options)
    return folder


def render_fisheye(renderer: Renderer, camera: vision_uq.Camera, pose: np.ndarray) -> np.ndarray:
    """A larger pinhole view, bent by OpenCV's own fisheye model."""
    wide = vision_uq.Camera.centred(3 * camera.width // 2, 3 * camera.height // 2, camera.fx)
    pixels = np.indices((camera.height, camera.width), np.float32)[::-1].reshape(2, -1, 1).transpose(1, 2, 0).copy()
    source = cv2.fisheye.undistortPoints(pixels, camera.matrix, np.array(camera.distortion), P=wide.matrix)
    source = source.reshape(camera.height, camera.width, 2)
    return cv2.remap(renderer.render(wide, pose).image, source, None, cv2.INTER_CUBIC)

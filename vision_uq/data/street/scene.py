"""The street's geometry, and the paths through it. The road runs along x; lengths are in metres."""

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.street import textures
from vision_uq.data.street.renderer import Panel

CLASSES = ("sky", "building", "road", "pavement", "tree", "pole", "car")
BUILDING, ROAD, PAVEMENT, TREE, POLE, CAR = range(1, 7)
# The label of what is in no class.
VOID = 255
START = -4.0
END = 32.0
KERB = 4.0
WALL = 6.0
PATH_LENGTH = 14.0
X, Y, Z = np.eye(3)


def build_street(seed: int = 0) -> list[Panel]:
    rng = np.random.default_rng(seed)
    length = END - START
    panels = [Panel(START * X - KERB * Y, length * X, 2 * KERB * Y, textures.asphalt(rng, length, 2 * KERB), ROAD)]
    for side in (-1, 1):
        paving = textures.paving(rng, length, WALL - KERB)
        panels.append(Panel(START * X + side * KERB * Y, length * X, side * (WALL - KERB) * Y, paving, PAVEMENT))
        panels += _houses(rng, START * X + side * WALL * Y, length * X, count=7)
        for x in np.arange(3 + 2 * side, END - 1, 8.0):
            panels += _tree(rng, np.array([x + rng.uniform(-1, 1), side * 4.9, 0]))
            panels += _box(rng, np.array([x + 3.5, side * 4.3, 0]), (0.16, 0.16, 4.5), (52, 56, 64), POLE)
        for x in np.arange(9 + 3 * side, END - 4, 10.0):
            foot = np.array([x + rng.uniform(-1, 1), side * 3.1, 0])
            panels += _box(rng, foot, (3.8, 1.6, 1.35), rng.permutation([200, 40, rng.uniform(40, 200)]), CAR)
    return panels + _houses(rng, END * X - WALL * Y, 2 * WALL * Y, count=3)


def traffic_cone(x: float, y: float) -> list[Panel]:
    """One of 75 cm, which is in no class. It is a stack of ever narrower boxes."""
    rng = np.random.default_rng(0)
    panels = []
    for layer, width in enumerate(np.linspace(0.42, 0.08, 10)):
        colour = (245, 245, 245) if layer in (3, 6, 7) else (255, 90, 10)
        panels += _box(rng, np.array([x, y, 0.075 * layer]), (width, width, 0.075), colour, VOID)
    return panels


def _houses(rng: np.random.Generator, start: np.ndarray, along: np.ndarray, count: int) -> list[Panel]:
    width = float(np.linalg.norm(along)) / count
    return [
        Panel(start + along * index / count + height * Z, along / count, -height * Z, facade, BUILDING)
        for index, height in enumerate(rng.uniform(5.5, 9.5, count))
        for facade in [textures.facade(rng, width, height)]
    ]


def _tree(rng: np.random.Generator, foot: np.ndarray) -> list[Panel]:
    size = rng.uniform(1.8, 2.4)
    leaves = textures.mottled(rng, size, size, (52, 112, 48), contrast=16)
    crown = [
        Panel(foot + (2 + size) * Z - size / 2 * axis, size * axis, -size * Z, leaves, TREE, True) for axis in (X, Y)
    ]
    return crown + _box(rng, foot, (0.25, 0.25, 2.2), (88, 62, 40), TREE)


def _box(
    rng: np.random.Generator, foot: np.ndarray, size: tuple[float, float, float], colour: textures.Colour, label: int
) -> list[Panel]:
    """Four sides and a lid, standing on the point `foot`."""
    length, width, height = size
    corner = foot - length / 2 * X - width / 2 * Y + height * Z
    panels = [Panel(corner, length * X, width * Y, textures.mottled(rng, length, width, colour, 2), label)]
    painter = textures.car_side if label == CAR else textures.mottled
    for across, shift, span in ((length * X, width * Y, length), (width * Y, length * X, width)):
        side = painter(rng, span, height, colour)
        panels += [Panel(start, across, -height * Z, side, label) for start in (corner, corner + shift)]
    return panels


def camera_pose(x: float, y: float, yaw: float, pitch: float = 0.0) -> np.ndarray:
    """Camera-to-world (4, 4) at eye height, turned `yaw` degrees left of the road and `pitch` degrees down."""
    ahead = np.stack([-Y, -Z, X], axis=1)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("ZY", [yaw, pitch], degrees=True).as_matrix() @ ahead
    pose[:3, 3] = (x, y, 1.6)
    return pose


def drive(rng: np.random.Generator, lane: float, frames: int) -> list[np.ndarray]:
    """The poses of one drive that weaves about y = `lane`, looking left and right."""
    phases = rng.uniform(0, 2 * np.pi, 3)
    waves = rng.uniform(1, 2.2, 3)
    poses = []
    for progress in np.linspace(0, 1, frames):
        sway, yaw, pitch = np.sin(2 * np.pi * waves * progress + phases) * (0.35, 22, 3)
        poses.append(camera_pose(progress * PATH_LENGTH, lane + sway, yaw, pitch))
    return poses

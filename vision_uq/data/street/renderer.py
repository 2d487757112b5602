"""A z-buffer renderer for flat textured panels."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vision_uq.geometry.cameras import Camera

_LEVELS = 5
_ATLAS_WIDTH = 4096
_MARGIN = 16
_NEAR = 0.1
_ZENITH, _HORIZON = np.array([95, 145, 220]), np.array([205, 222, 238])


@dataclass(frozen=True, eq=False)
class Panel:
    """The rectangle `corner + s across + t down` for s, t in [0, 1] (metres), or the oval inside it."""

    corner: np.ndarray
    across: np.ndarray
    down: np.ndarray
    texture: np.ndarray
    label: int
    oval: bool = False


@dataclass(frozen=True, eq=False)
class Rendering:
    """RGB uint8 (H, W, 3); labels (H, W), with 0 for the sky; and depth along z in metres, infinite for the sky."""

    image: np.ndarray
    mask: np.ndarray
    depth: np.ndarray


class Renderer:
    def __init__(self, panels: Sequence[Panel]) -> None:
        self._panels = panels
        atlas, self._origins = _pack([panel.texture for panel in panels])
        self._pyramid = [atlas]
        for _ in range(_LEVELS - 1):
            self._pyramid.append(cv2.pyrDown(self._pyramid[-1]))

    def render(self, camera: Camera, camera_to_world: np.ndarray) -> Rendering:
        shape = (camera.height, camera.width)
        depth = np.full(shape, np.inf, np.float32)
        mask = np.zeros(shape, np.uint8)
        lookup = np.zeros((*shape, 3), np.float32)  # atlas x, atlas y, texels a pixel
        projection = camera.matrix @ camera_to_world[:3, :3].T
        for panel, (left, top) in zip(self._panels, self._origins, strict=True):
            offset = panel.corner - camera_to_world[:3, 3]
            homography = projection @ np.stack([panel.across, panel.down, offset], axis=1)
            window = _window(homography, shape)
            if window is None:
                continue
            y, x = (axis.astype(np.float32) for axis in np.ogrid[window])
            inverse = np.linalg.inv(homography).astype(np.float32)
            s, t, nearness = (row[0] * x + (row[1] * y + row[2]) for row in inverse)
            z = 1 / np.maximum(nearness, 1e-6)
            s, t = s * z - 0.5, t * z - 0.5
            inside = s * s + t * t <= 0.25 if panel.oval else np.maximum(abs(s), abs(t)) <= 0.5
            hit = inside & (nearness > 1e-6) & (z < depth[window])
            z = z[hit]
            rows, columns = panel.texture.shape[:2]
            depth[window][hit] = z
            mask[window][hit] = panel.label
            footprint = np.sqrt(rows * columns * z**3 / abs(np.linalg.det(homography)))
            texels = [left + (s[hit] + 0.5) * columns - 0.5, top + (t[hit] + 0.5) * rows - 0.5, footprint]
            lookup[window][hit] = np.stack(texels, axis=1)
        image = np.where(np.isinf(depth)[..., None], _sky(camera, camera_to_world), self._texture(lookup))
        return Rendering(cv2.GaussianBlur(image.round().astype(np.uint8), (3, 3), 0.5), mask, depth)

    def _texture(self, lookup: np.ndarray) -> np.ndarray:
        """Trilinear sampling, so that distant walls do not flicker."""
        wanted = np.log2(lookup[..., 2].clip(1, 2 ** (_LEVELS - 1)))
        image = np.zeros(lookup.shape, np.float32)
        for level, atlas in enumerate(self._pyramid):
            colours = cv2.remap(atlas, lookup[..., 0] / 2**level, lookup[..., 1] / 2**level, cv2.INTER_LINEAR)
            image += colours * np.maximum(1 - abs(wanted - level), 0)[..., None]
        return image


def _window(homography: np.ndarray, shape: tuple[int, int]) -> tuple[slice, slice] | None:
    """The rows and columns in which a panel may show, after cutting off what lies behind the camera."""
    corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) @ homography.T
    ahead = corners[:, 2] > _NEAR
    if not ahead.any() or abs(np.linalg.det(homography)) < 1e-6:
        return None
    crossing = ahead != np.roll(ahead, 1)
    start, end = corners[crossing], np.roll(corners, 1, axis=0)[crossing]
    cuts = start + (end - start) * (_NEAR - start[:, 2:]) / (end[:, 2:] - start[:, 2:])
    outline = np.concatenate([corners[ahead], cuts])
    pixels = outline[:, 1::-1] / outline[:, 2:]
    low, high = np.maximum(np.ceil(pixels.min(axis=0)), 0), np.minimum(np.floor(pixels.max(axis=0)) + 1, shape)
    return None if (low >= high).any() else (slice(int(low[0]), int(high[0])), slice(int(low[1]), int(high[1])))


def _sky(camera: Camera, camera_to_world: np.ndarray) -> np.ndarray:
    up = camera_to_world[2, :3] @ np.linalg.inv(camera.matrix)
    y, x = np.ogrid[: camera.height, : camera.width]
    height = (2 * (up[0] * x + up[1] * y + up[2])).clip(0, 1)[..., None]
    return _HORIZON + height * (_ZENITH - _HORIZON)


def _pack(textures: Sequence[np.ndarray]) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Lay textures out in rows of one atlas, with margins. Returns it and each texture's (left, top)."""
    tiles = [
        cv2.copyMakeBorder(texture, _MARGIN, _MARGIN, _MARGIN, _MARGIN, cv2.BORDER_REPLICATE) for texture in textures
    ]
    places = {}
    left = top = bottom = 0
    for index in sorted(range(len(tiles)), key=lambda index: -len(tiles[index])):
        rows, columns = tiles[index].shape[:2]
        if left + columns > _ATLAS_WIDTH:
            left, top = 0, bottom
        places[index] = (left, top)
        left += columns
        bottom = max(bottom, top + rows)
    atlas = np.zeros((bottom, _ATLAS_WIDTH, 3), np.uint8)
    for index, (left, top) in places.items():
        atlas[top : top + tiles[index].shape[0], left : left + tiles[index].shape[1]] = tiles[index]
    return atlas, [(places[index][0] + _MARGIN, places[index][1] + _MARGIN) for index in range(len(tiles))]

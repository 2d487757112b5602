"""The cleaning robot's room, as a Gymnasium environment. Lengths are in sides of the room, and angles in radians."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

RAYS = np.radians(np.linspace(-60, 60, 9))
# The left and the right wheel's speed: straight on, two curves and two sharp turns.
WHEELS = np.array([[1, 1], [0.8, 1], [1, 0.8], [0, 0.5], [0.5, 0]])
SIGHT, STRIDE, AXLE, ROBOT, DIRT, PIECES = 0.25, 0.02, 0.02, 0.025, 0.02, 12
WALL_REWARD, DIRT_REWARD, PICTURE = -5.0, 10.0, 240


class CleaningRobot(gymnasium.Env):
    """A two-wheeled robot in a square room. It never finishes, since collected dirt reappears somewhere else.

    It observes (2, 9): along each ray, how near the wall is, and how near any dirt. 1 is touching and 0 out of sight.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 20}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (2, len(RAYS)))
        self.action_space = gymnasium.spaces.Discrete(len(WHEELS))
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.heading = np.array([0.5, 0.5]), self.np_random.uniform(0, 2 * np.pi)
        self.dirt = self._scatter(PIECES)
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        left, right = WHEELS[action] * STRIDE
        self.heading += (right - left) / AXLE
        wanted = self.position + (left + right) / 2 * np.array([np.cos(self.heading), np.sin(self.heading)])
        self.position = wanted.clip(ROBOT, 1 - ROBOT)
        collected = np.linalg.norm(self.dirt - self.position, axis=1) < ROBOT + DIRT
        self.dirt[collected] = self._scatter(collected.sum())
        reward = DIRT_REWARD * collected.sum() + WALL_REWARD * (wanted != self.position).any()
        return self._observe(), float(reward), False, False, {}

    def render(self) -> Any:
        """RGB uint8 (H, W, 3)."""
        picture = Image.new("RGB", (PICTURE, PICTURE), "white")
        pen = ImageDraw.Draw(picture)
        for end in self.position + self._directions() * SIGHT * (1 - self._observe().max(0))[:, None]:
            pen.line((np.r_[self.position, end] * PICTURE).tolist(), "lightsteelblue")
        for centre, radius, colour in (*((x, DIRT, "peru") for x in self.dirt), (self.position, ROBOT, "navy")):
            pen.ellipse((np.r_[centre - radius, centre + radius] * PICTURE).tolist(), colour)
        pen.rectangle((0, 0, PICTURE - 1, PICTURE - 1), outline="black", width=2)
        return np.asarray(picture)

    def _scatter(self, count: int) -> np.ndarray:
        return self.np_random.uniform(ROBOT, 1 - ROBOT, (count, 2))

    def _directions(self) -> np.ndarray:
        return np.stack([np.cos(self.heading + RAYS), np.sin(self.heading + RAYS)], axis=1)

    def _observe(self) -> np.ndarray:
        directions, offsets = self._directions(), self.dirt - self.position
        wall = (abs((directions > 0) - self.position) / abs(directions).clip(1e-9)).min(1)
        along = directions @ offsets.T
        seen = (along > 0) & ((offsets**2).sum(1) - along**2 < DIRT**2)
        dirt = np.where(seen, along, SIGHT).min(1)
        return (1 - np.stack([wall, dirt]) / SIGHT).clip(0, 1).astype(np.float32)

"""The cleaning robot's room, as a vector environment of Gymnasium: one room, with one robot, for each seed.

Lengths are in sides of the room, and angles in radians.
"""

from typing import Any

import numpy as np
from gymnasium import spaces, vector
from PIL import Image, ImageDraw

RAYS = np.radians(np.linspace(-60, 60, 9))
# The left and the right wheel's speed: straight on, two curves and two sharp turns.
WHEELS = np.array([[1, 1], [0.8, 1], [1, 0.8], [0, 0.5], [0.5, 0]])
SIGHT = 0.25
STRIDE = 0.02
AXLE = 0.02
ROBOT_RADIUS = 0.025
DIRT_RADIUS = 0.02
WALL_REWARD = -5.0
DIRT_REWARD = 10.0
PICTURE_PIXELS = 240


class CleaningRobots(vector.VectorEnv):
    """Two-wheeled robots, each in a square room of its own. They never finish, since collected dirt reappears.

    Each observes (2, 9): along each ray, how near the wall is, and how near any dirt. 1 is touching and 0 out of sight.
    """

    def __init__(self, rooms: int, pieces_of_dirt: int) -> None:
        self.num_envs = rooms
        self.pieces_of_dirt = pieces_of_dirt
        self.metadata = {"autoreset_mode": vector.AutoresetMode.DISABLED}
        self.single_observation_space = spaces.Box(0, 1, (2, len(RAYS)))
        self.single_action_space = spaces.Discrete(len(WHEELS))
        self.observation_space = vector.utils.batch_space(self.single_observation_space, rooms)
        self.action_space = vector.utils.batch_space(self.single_action_space, rooms)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.positions = np.full((self.num_envs, 2), 0.5)
        self.headings = self.np_random.uniform(0, 2 * np.pi, self.num_envs)
        self.dirt = self._scatter(self.num_envs, self.pieces_of_dirt)
        return self._observe(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        left, right = WHEELS[actions].T * STRIDE
        self.headings += (right - left) / AXLE
        wanted = self.positions + (left + right)[:, None] / 2 * _unit_vectors(self.headings)
        self.positions = wanted.clip(ROBOT_RADIUS, 1 - ROBOT_RADIUS)
        collected = np.linalg.norm(self.dirt - self.positions[:, None], axis=2) < ROBOT_RADIUS + DIRT_RADIUS
        self.dirt[collected] = self._scatter(collected.sum())
        rewards = DIRT_REWARD * collected.sum(1) + WALL_REWARD * (wanted != self.positions).any(1)
        never = np.zeros(self.num_envs, bool)
        return self._observe(), rewards, never, never, {}

    def picture(self) -> np.ndarray:
        """Of the first room, as RGB uint8 (H, W, 3)."""
        picture = Image.new("RGB", (PICTURE_PIXELS, PICTURE_PIXELS), "white")
        pen = ImageDraw.Draw(picture)
        robot = self.positions[0]
        distances = SIGHT * (1 - self._observe()[0].max(0))
        for end in robot + _unit_vectors(self.headings[0] + RAYS) * distances[:, None]:
            pen.line((np.r_[robot, end] * PICTURE_PIXELS).tolist(), "lightsteelblue")
        for piece in self.dirt[0]:
            pen.circle((piece * PICTURE_PIXELS).tolist(), DIRT_RADIUS * PICTURE_PIXELS, "peru")
        pen.circle((robot * PICTURE_PIXELS).tolist(), ROBOT_RADIUS * PICTURE_PIXELS, "navy")
        pen.rectangle((0, 0, PICTURE_PIXELS - 1, PICTURE_PIXELS - 1), outline="black", width=2)
        return np.asarray(picture)

    def _scatter(self, *counts: Any) -> np.ndarray:
        return self.np_random.uniform(ROBOT_RADIUS, 1 - ROBOT_RADIUS, (*counts, 2))

    def _observe(self) -> np.ndarray:
        directions = _unit_vectors(self.headings[:, None] + RAYS)  # (rooms, rays, 2)
        offsets = self.dirt - self.positions[:, None]  # (rooms, pieces, 2)
        wall = (abs((directions > 0) - self.positions[:, None]) / abs(directions).clip(1e-9)).min(2)
        along = directions @ offsets.transpose(0, 2, 1)
        seen = (along > 0) & ((offsets**2).sum(2)[:, None] - along**2 < DIRT_RADIUS**2)
        dirt = np.where(seen, along, SIGHT).min(2)
        return (1 - np.stack([wall, dirt], axis=1) / SIGHT).clip(0, 1).astype(np.float32)


def _unit_vectors(angles: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)

"""Q-learning for the cleaning robot, and two ways to explore. Many independent robots learn at once, as one model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vision_uq
from robot_room import RAYS, WHEELS, CleaningRobots

INPUTS = 2 * len(RAYS)
HIDDEN = 50
DISCOUNT = 0.7
BATCH = 64
LEARN_EVERY = 4
MEMORY = 10_000


@dataclass(frozen=True)
class Thompson:
    """Follow one draw of the network for `hold` steps, and then the next. The first `random_steps` are random.

    `dropout` has the rate after each of the two hidden layers.
    """

    dropout: tuple[float, float]
    hold: int
    random_steps: int = 0

    def epsilon(self, step: int) -> float:
        """The chance of a random action."""
        return float(step < self.random_steps)


@dataclass(frozen=True)
class EpsilonGreedy:
    """Act at random with a chance that falls from 1 at step `random_steps` to `floor` at step `last_step`.

    Otherwise take the best action, with dropout off.
    """

    dropout: tuple[float, float]
    last_step: int
    floor: float
    random_steps: int = 0
    hold: ClassVar[None] = None

    def epsilon(self, step: int) -> float:
        elapsed = (step - self.random_steps) / (self.last_step - self.random_steps)
        return 1 - (1 - self.floor) * min(max(elapsed, 0), 1)


Policy = Thompson | EpsilonGreedy


class Linears(nn.Module):
    """A linear layer for each robot: from (B, robots, inputs) to (B, robots, outputs)."""

    def __init__(self, robots: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(robots, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(robots, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.transpose(0, 1), self.weight).transpose(0, 1)


class Dropouts(nn.Module):
    """Dropout from (B, robots, units), at each robot's own rate."""

    def __init__(self, rates: Sequence[float]) -> None:
        super().__init__()
        groups = [list(group) for _, group in groupby(rates)]
        self.sizes = [len(group) for group in groups]
        self.layers = nn.ModuleList(vision_uq.Dropout(group[0]) for group in groups)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([layer(part) for layer, part in zip(self.layers, x.split(self.sizes, 1), strict=True)], 1)


def q_networks(policies: Sequence[Policy]) -> nn.Module:
    """Each action's value (B, robots, actions), for robots with these policies."""
    layers: list[nn.Module] = []
    for depth, inputs in enumerate((INPUTS, HIDDEN)):
        layers += [Linears(len(policies), inputs, HIDDEN), nn.ReLU()]
        if any(rates := [policy.dropout[depth] for policy in policies]):
            layers.append(Dropouts(rates))
    return nn.Sequential(*layers, Linears(len(policies), HIDDEN, len(WHEELS))).eval()


class Actor:
    """Chooses each robot's action by its own policy."""

    def __init__(self, net: nn.Module, policies: Sequence[Policy], rng: np.random.Generator) -> None:
        self.net = net
        self.policies = policies
        self.rng = rng
        self.first_seed = int(rng.integers(2**32))
        self.robots_by_hold: dict[int | None, list[int]] = {}
        for robot, policy in enumerate(policies):
            self.robots_by_hold.setdefault(policy.hold, []).append(robot)
        # Each keeps the masks of its latest draw.
        self.samplers = {hold: vision_uq.MCDropout(net) for hold in self.robots_by_hold if hold}

    @torch.no_grad()
    def __call__(self, seen: Tensor, step: int) -> np.ndarray:
        """From what the robots see, (robots, inputs)."""
        actions = np.empty(len(seen), int)
        for hold, robots in self.robots_by_hold.items():
            network = self.samplers[hold].draw(self.first_seed + step // hold) if hold else self.net
            actions[robots] = network(seen[None]).numpy()[0, robots].argmax(1)
        explores = self.rng.random(len(seen)) < [policy.epsilon(step) for policy in self.policies]
        return np.where(explores, self.rng.integers(len(WHEELS), size=len(seen)), actions)


def lives(policies: Sequence[Policy], rooms: CleaningRobots, seed: int) -> Iterator[np.ndarray]:
    """Act and learn without end, with one policy for each room, and yield each step's rewards (robots,)."""
    torch.manual_seed(seed)
    robots = rooms.num_envs
    net = q_networks(policies)
    act = Actor(net, policies, np.random.default_rng([seed, 1]))
    optimiser = torch.optim.Adam(net.parameters(), 3e-3, fused=True)
    before, after = np.zeros((2, MEMORY, robots, INPUTS), np.float32)
    actions = np.zeros((MEMORY, robots, 1), np.int64)
    rewards = np.zeros((MEMORY, robots), np.float32)
    seen, _ = rooms.reset(seed=seed)
    for step in count():
        slot = step % MEMORY
        before[slot] = seen.reshape(robots, INPUTS)
        actions[slot, :, 0] = act(torch.from_numpy(before[slot]), step)
        seen, reward, *_ = rooms.step(actions[slot, :, 0])
        after[slot] = seen.reshape(robots, INPUTS)
        rewards[slot] = reward
        if step % LEARN_EVERY == LEARN_EVERY - 1:
            recalled = torch.randint(min(step + 1, MEMORY), (BATCH, robots)).numpy(), np.arange(robots)
            learn(net, optimiser, *(torch.from_numpy(x[recalled]) for x in (before, actions, rewards, after)))
        yield reward


def learn(
    net: nn.Module, optimiser: torch.optim.Optimizer, before: Tensor, actions: Tensor, rewards: Tensor, after: Tensor
) -> None:
    """One step of Q-learning, from remembered moves (B, robots, ...)."""
    with torch.no_grad():
        targets = rewards + DISCOUNT * net(after).amax(2)
    values = net.train()(before).gather(2, actions)[..., 0]
    optimiser.zero_grad()
    # No weight is shared, so each robot gets the gradient of its own mean error.
    (F.mse_loss(values, targets, reduction="sum") / BATCH).backward()
    optimiser.step()
    net.eval()

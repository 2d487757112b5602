"""A cleaning robot learns by Q-learning, and explores by Thompson sampling or by epsilon-greedy.

The room is simulated, so there is no data to get. Each policy is tuned over eight settings, on seeds of their own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from torch import Tensor, nn

import vision_uq
from program import Options, Row, at_least, progress, report
from robot_room import RAYS, WHEELS, CleaningRobot

DISCOUNT, HIDDEN, BATCH, LEARN_EVERY, MEMORY, WINDOW = 0.7, 50, 64, 4, 10_000, 500
FIRST_TUNING_SEED, ANIMATED_STEPS = 1000, 150
Actor = Callable[[Tensor, int], int]  # from an observation and the step's number to an action


@dataclass(frozen=True)
class Thompson:
    """Follow one draw of the network for `hold` steps, and then the next."""

    dropout: float
    hold: int

    def actor(self, net: nn.Module, rng: np.random.Generator) -> Actor:
        mc, first = vision_uq.MCDropout(net), int(rng.integers(2**32))
        return lambda seen, step: int(mc.draw(first + step // self.hold)(seen[None]).argmax())


@dataclass(frozen=True)
class EpsilonGreedy:
    """Act at random with a chance that falls from 1 to `floor` over `decay` steps, and else with dropout off."""

    dropout: float
    decay: int
    floor: float

    def actor(self, net: nn.Module, rng: np.random.Generator) -> Actor:
        def act(seen: Tensor, step: int) -> int:
            explore = rng.random() < np.interp(step, [0, self.decay], [1, self.floor])
            return int(rng.integers(len(WHEELS)) if explore else net(seen[None]).argmax())

        return act


Policy = Thompson | EpsilonGreedy
SCHEDULES = ((100, 0.01), (500, 0.01), (500, 0.1), (2000, 0.01))
GRIDS: dict[str, list[Policy]] = {
    "Thompson sampling": [Thompson(rate, hold) for rate in (0.05, 0.1, 0.2, 0.4) for hold in (1, 20)],
    "epsilon-greedy": [EpsilonGreedy(rate, *schedule) for rate in (0, 0.1) for schedule in SCHEDULES],
}


def q_network(dropout: float) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in (2 * len(RAYS), HIDDEN):
        layers += [nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN, len(WHEELS))).eval()


def life(policy: Policy, seed: int, room: CleaningRobot) -> Iterator[float]:
    """Act and learn without end, and yield each step's reward."""
    torch.manual_seed(seed)
    net = q_network(policy.dropout)
    act = policy.actor(net, np.random.default_rng(seed))
    optimiser = torch.optim.Adam(net.parameters(), 3e-3, fused=True)
    before, after = torch.zeros(2, MEMORY, 2, len(RAYS))
    actions, rewards = torch.zeros(MEMORY, 1, dtype=torch.long), torch.zeros(MEMORY)
    seen, step = torch.from_numpy(room.reset(seed=seed)[0]), 0
    while True:
        slot, action = step % MEMORY, act(seen, step)
        observation, reward, *_ = room.step(action)
        before[slot], actions[slot], rewards[slot] = seen, action, reward
        after[slot] = seen = torch.from_numpy(observation)
        step += 1
        if step % LEARN_EVERY == 0:
            rows = torch.randint(min(step, MEMORY), (BATCH,))
            target = rewards[rows] + DISCOUNT * net(after[rows]).detach().amax(1)
            optimiser.zero_grad()
            nn.functional.mse_loss(net.train()(before[rows]).gather(1, actions[rows])[:, 0], target).backward()
            optimiser.step()
            net.eval()
        yield reward


def running_mean(rewards: np.ndarray) -> np.ndarray:
    """Over the last `WINDOW` steps. Those before the first count as 0."""
    return np.convolve(rewards, np.ones(WINDOW))[: len(rewards)] / WINDOW


def learning_curves(policy: Policy, seeds: range, steps: int) -> np.ndarray:
    """(seeds, steps)."""
    lives = (life(policy, seed, CleaningRobot()) for seed in progress(seeds, str(policy)))
    return np.array([running_mean(np.fromiter(rewards, float, steps)) for rewards in lives])


def steps_to(goal: float, curves: np.ndarray) -> np.ndarray:
    """For each seed. One that never gets there counts as the whole run."""
    return np.where((curves >= goal).any(1), (curves >= goal).argmax(1) + 1, curves.shape[1])


def with_interval(values: np.ndarray) -> list[float]:
    """The mean, and the ends of Student's 95% interval."""
    half = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return [float(values.mean() + sign * half) for sign in (0, -1, 1)]


def main(words: list[str] | None = None) -> None:
    parser = Options("cleaning_robot", __doc__)
    parser.add_argument("--steps", type=at_least(1), default=5000)
    parser.add_argument("--goal", type=float, default=0.5, help=f"the mean reward a step, over {WINDOW} steps")
    parser.add_argument("--seeds", type=at_least(2), default=10)
    parser.add_argument("--tuning-seeds", type=at_least(1), default=4)
    options = parser.read(words)
    tuning_seeds, steps = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + options.tuning_seeds), options.steps

    tuning: list[Row] = []
    rows, needed, films = [], [], []
    axes = (figure := Figure((7, 3.5), layout="constrained")).subplots()
    for name, grid in GRIDS.items():
        costs = {x: float(steps_to(options.goal, learning_curves(x, tuning_seeds, steps)).mean()) for x in grid}
        tuning += [{"setting": str(policy), "steps": cost} for policy, cost in costs.items()]
        best = min(grid, key=costs.__getitem__)
        curves = learning_curves(best, range(options.seeds), steps)
        needed.append(steps_to(options.goal, curves))
        row = dict(zip(("steps", "from", "to"), with_interval(needed[-1]), strict=True))
        reached = int((curves >= options.goal).any(1).sum())
        rows.append({"setting": str(best), **row, "reached": reached, "last reward": float(curves[:, -1].mean())})
        axes.plot(curves.mean(0), label=name)
        axes.fill_between(range(steps), *np.quantile(curves, [0.25, 0.75], axis=0), alpha=0.25)
        room = CleaningRobot("rgb_array")
        films.append([room.render() for _ in islice(life(best, 0, room), steps, steps + ANIMATED_STEPS)])
    axes.axhline(options.goal, color="grey", linestyle=":", label="goal")
    axes.set(xlabel="step", ylabel="reward a step: mean and quartiles")
    axes.legend()
    first, *frames = (Image.fromarray(np.hstack(pair)) for pair in zip(*films, strict=True))
    first.save(options.out / "robots.gif", save_all=True, append_images=frames, duration=50, loop=0)
    lead = dict(zip(("Thompson's lead in steps", "from", "to"), with_interval(needed[1] - needed[0]), strict=True))
    report(options.out, figure, tuning=tuning, policies=rows, difference=[lead])


if __name__ == "__main__":
    main()

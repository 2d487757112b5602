"""A cleaning robot learns by Q-learning, and explores by Thompson sampling or by epsilon-greedy.

The rooms are simulated, so there is no data to get. In a room with dense reward and in one with sparse reward, each way
to explore takes the best of eight settings, which are compared on robots of their own. The published settings are run
in the first room, which is like the published one.
"""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from program import Options, Row, at_least, progress, report, with_interval
from robot_learning import EpsilonGreedy, Policy, Thompson, lives
from robot_room import CleaningRobots

TUNING_SEED = 1000
SCORING_SEED = 0
ANIMATED_STEPS = 150
# When robots are scored, those short of the goal go on for up to this many times the room's steps.
PATIENCE = 2


@dataclass(frozen=True)
class Room:
    """The `goal` is a mean reward a step, over `window` steps. Every robot takes at least `steps` steps."""

    name: str
    pieces_of_dirt: int
    goal: float
    window: int
    steps: int


ROOMS = (Room("dense", 12, goal=0.5, window=500, steps=5000), Room("sparse", 2, goal=0.05, window=2000, steps=10_000))
# The settings of the demonstration that came with Gal and Ghahramani's paper.
PUBLISHED: dict[str, Policy] = {
    "Thompson": Thompson((0, 0.2), hold=1, random_steps=3000),
    "epsilon-greedy": EpsilonGreedy((0, 0), last_step=200_000, floor=0.05, random_steps=3000),
}
SCHEDULES = ((100, 0.01), (500, 0.1), (2000, 0.01), (5000, 0.01))
GRIDS: dict[str, list[Policy]] = {
    "Thompson": [Thompson((rate, rate), hold) for rate in (0.05, 0.1, 0.2, 0.4) for hold in (1, 20)],
    "epsilon-greedy": [EpsilonGreedy((rate, rate), *schedule) for rate in (0, 0.1) for schedule in SCHEDULES],
}
COMPARISONS = (
    ("published Thompson", "published epsilon-greedy"),
    ("tuned Thompson", "published epsilon-greedy"),
    ("tuned Thompson", "tuned epsilon-greedy"),
)


@dataclass(frozen=True)
class Run:
    """The `rewards` (steps, robots) of robots in a room, and some `pictures` of the first robot afterwards."""

    room: Room
    rewards: np.ndarray
    pictures: list[np.ndarray]

    def curves(self) -> np.ndarray:
        """The mean reward over the room's window, (steps, robots). Steps before the first count as 0."""
        totals = self.rewards.cumsum(0)
        earlier = np.pad(totals, ((self.room.window, 0), (0, 0)))[: len(totals)]
        return (totals - earlier) / self.room.window

    def reached(self) -> np.ndarray:
        return self.curves().max(0) >= self.room.goal

    def steps_to_goal(self) -> np.ndarray:
        """A robot that never gets there counts as the whole run."""
        return np.where(self.reached(), (self.curves() >= self.room.goal).argmax(0) + 1, len(self.rewards))

    def mean_reward(self) -> np.ndarray:
        """Over the steps that every run in the room takes."""
        return self.rewards[: self.room.steps].mean(0)


def run(policies: list[Policy], room: Room, seed: int, most_steps: int) -> Run:
    """Take the room's steps, and then go on until every robot has reached the goal, or until `most_steps`."""
    rooms = CleaningRobots(len(policies), room.pieces_of_dirt)
    life = lives(policies, rooms, seed)
    rewards = np.empty((0, len(policies)))
    for _ in progress(range(most_steps // room.steps), f"{type(policies[0]).__name__} in the {room.name} room"):
        rewards = np.concatenate([rewards, list(islice(life, room.steps))])
        if Run(room, rewards, []).reached().all():
            break
    return Run(room, rewards, [rooms.picture() for _ in islice(life, ANIMATED_STEPS)])


def tune(grid: list[Policy], room: Room, robots: int) -> tuple[Policy, list[Row]]:
    """The setting that reaches the goal soonest, or among equals gains the most, and the figures of all."""
    trial = run([policy for policy in grid for _ in range(robots)], room, TUNING_SEED, room.steps)
    steps = trial.steps_to_goal().reshape(len(grid), robots).mean(1)
    rewards = trial.mean_reward().reshape(len(grid), robots).mean(1)
    table = [
        {"room": room.name, "setting": str(policy), "steps": float(steps[index]), "reward": float(rewards[index])}
        for index, policy in enumerate(grid)
    ]
    return grid[np.lexsort([-rewards, steps])[0]], table


def score(policy: Policy, room: Room, robots: int) -> Run:
    """A policy that acts at random for a set time gets that time on top of the others'."""
    exploring = policy.last_step if isinstance(policy, EpsilonGreedy) else policy.random_steps
    return run([policy] * robots, room, SCORING_SEED, exploring + PATIENCE * room.steps)


def compare(room: Room, runs: dict[str, Run]) -> tuple[list[Row], list[Row]]:
    """How many steps sooner each policy reaches the goal than its rival, and how much more reward a step it gains."""
    leads, gains = [], []
    for name, rival in COMPARISONS:
        if rival not in runs:
            continue
        pair = {"room": room.name, "policy": name, "against": rival}
        leads.append(pair | with_interval("steps", runs[rival].steps_to_goal() - runs[name].steps_to_goal()))
        gains.append(pair | with_interval("reward", runs[name].mean_reward() - runs[rival].mean_reward()))
    return leads, gains


def draw(axes: Axes, room: Room, runs: dict[str, Run]) -> None:
    for name, one in runs.items():
        steps = np.unique(np.geomspace(room.window, len(one.rewards), 300).astype(int).clip(max=len(one.rewards)))
        lower, median, upper = np.quantile(one.curves()[steps - 1], [0.25, 0.5, 0.75], axis=1)
        axes.semilogx(steps, median, label=name)
        axes.fill_between(steps, lower, upper, alpha=0.2)
    axes.axhline(room.goal, color="grey", linestyle=":", label="goal")
    axes.set(title=f"{room.name} reward", xlabel="step", ylabel="reward a step: median and quartiles")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.set_ylim(-2 * room.goal, 2 * room.goal)


def animate(path: Path, left: Run, right: Run) -> None:
    first, *frames = (Image.fromarray(np.hstack(pair)) for pair in zip(left.pictures, right.pictures, strict=True))
    first.save(path, save_all=True, append_images=frames, duration=50, loop=0)


def main(words: list[str] | None = None) -> None:
    parser = Options("cleaning_robot", __doc__)
    parser.add_argument("--steps", type=at_least(1), help="the least in each room; default: 5,000 and 10,000")
    parser.add_argument("--seeds", type=at_least(2), default=10, help="the robots that are scored for each policy")
    parser.add_argument("--tuning-seeds", type=at_least(1), default=4, help="the robots that try each setting")
    options = parser.read(words)

    tables: dict[str, list[Row]] = {"tuning": [], "policies": [], "leads": [], "gains": []}
    figure = Figure((10, 4), layout="constrained")
    for room, axes in zip(ROOMS, figure.subplots(1, len(ROOMS)), strict=True):
        room = replace(room, steps=options.steps or room.steps)
        policies: dict[str, Policy] = {}
        for name, grid in GRIDS.items():
            policies[f"tuned {name}"], table = tune(grid, room, options.tuning_seeds)
            tables["tuning"] += table
        if room.name == "dense":
            policies |= {f"published {name}": policy for name, policy in PUBLISHED.items()}
        runs = {name: score(policy, room, options.seeds) for name, policy in policies.items()}
        for name, one in runs.items():
            row: Row = {"room": room.name, "policy": name, "setting": str(policies[name])}
            row |= with_interval("steps to the goal", one.steps_to_goal())
            row |= {"reached": int(one.reached().sum()), "reward": float(one.mean_reward().mean())}
            tables["policies"].append(row)
        leads, gains = compare(room, runs)
        tables["leads"] += leads
        tables["gains"] += gains
        draw(axes, room, runs)
        animate(options.out / f"{room.name}.gif", runs["tuned Thompson"], runs["tuned epsilon-greedy"])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    report(options.out, figure, **tables)


if __name__ == "__main__":
    main()

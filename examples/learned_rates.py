"""The UCI regression sets with dropout rates that are learned, and how those rates fall as the rows grow.

DATA is as for uci_regression.py, which searches a grid of rates with the same networks and splits.
"""

import copy
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import vision_uq
from program import Options, Row, at_least, progress, report
from uci_regression import BATCH, VALIDATION_SHARE, Problem, Trial, read, sampled, standardised, with_standard_error

EPOCHS = 100
FEWEST_STEPS = 2500
MOST_STEPS = 10_000
# The data is standardised, so the prior gives each weight a standard deviation of 1.
LENGTH_SCALE = 1.0
FEWEST_ROWS = 10
# The rates are followed over the rows on this many splits, with this many steps of training.
GROWTH_SPLITS = 4
GROWTH_STEPS = 1500


class Regressor(nn.Module):
    """A network of one hidden layer, which learns its two dropout rates and the precision of the noise."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            vision_uq.LearnedDropout(),
            nn.Linear(inputs, hidden),
            nn.ReLU(),
            vision_uq.LearnedDropout(),
            nn.Linear(hidden, 1),
        )
        self.log_precision = nn.Parameter(torch.zeros(()))

    @property
    def rates(self) -> list[float]:
        """Of the inputs and of the hidden units."""
        return [layer.p for layer in self.net if isinstance(layer, vision_uq.LearnedDropout)]

    def forward(self, x: Tensor, y: Tensor, rows: int) -> Tensor:
        """The loss on a batch out of this many training rows: the Gaussian negative log-likelihood, and the penalty."""
        squared_error = (self.net(x)[:, 0] - y).square().mean()
        misfit = (self.log_precision.exp() * squared_error - self.log_precision) / 2
        return misfit + vision_uq.dropout_penalty(self.net, rows, LENGTH_SCALE)


def fit(x: Tensor, y: Tensor, hidden: int, steps: int) -> list[Regressor]:
    """One model for each split, from standardised rows (N, splits, D) and (N, splits). They train as one batch."""
    rows, splits, inputs = x.shape
    models = [Regressor(inputs, hidden) for _ in range(splits)]
    weights, _ = torch.func.stack_module_state(list[nn.Module](models))
    template = copy.deepcopy(models[0])

    def loss(own_weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return torch.func.functional_call(template, own_weights, (x, y, rows))

    losses = torch.vmap(loss, in_dims=(0, 1, 1), randomness="different")
    optimiser = torch.optim.Adam(weights.values(), lr=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in progress(range(steps), "Training"):
        batch = torch.randint(rows, (BATCH,))
        optimiser.zero_grad()
        losses(weights, x[batch], y[batch]).sum().backward()
        optimiser.step()
        schedule.step()
    for split, model in enumerate(models):
        model.load_state_dict({name: weight[split] for name, weight in weights.items()})
    return models


class SideBySide(nn.Module):
    """The networks of all splits as one, from (B, splits, D) to (B, 1, splits), so that they are traced only once."""

    def __init__(self, models: list[Regressor]) -> None:
        super().__init__()
        self.nets = nn.ModuleList(model.net for model in models)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([net(x[:, split]) for split, net in enumerate(self.nets)], dim=2)


def trial(problem: Problem, seen: Tensor, unseen: Tensor, steps: int, samples: int) -> tuple[list[Regressor], Trial]:
    """Train on the rows `seen` and sample on the rows `unseen`."""
    x, new_x, _ = standardised(problem.x, seen, unseen)
    y, new_y, scale = standardised(problem.y, seen, unseen)
    models = fit(x, y, problem.hidden, steps)
    return models, sampled(SideBySide(models), new_x, new_y, scale, samples)


def measure(problem: Problem, steps: int | None, samples: int) -> Row:
    """The precision that training learns is that of rows which it has fitted, so predictions take a held-out one."""
    steps = steps or min(max(EPOCHS * len(problem.train) // BATCH, FEWEST_STEPS), MOST_STEPS)
    torch.manual_seed(0)
    cut = round(len(problem.train) * (1 - VALIDATION_SHARE))
    _, held_out = trial(problem, problem.train[:cut], problem.train[cut:], steps, max(1, samples // 4))
    _, precision = held_out.best_precision()
    models, test = trial(problem, problem.train, problem.test, steps, samples)
    learned_precision = torch.tensor([model.log_precision.exp().item() for model in models])
    return {
        "set": problem.name,
        **mean_rates(models),
        **with_standard_error("RMSE", test.rmse()),
        **with_standard_error("log-likelihood", test.log_likelihood(precision)),
        "with the training precision": float(test.log_likelihood(learned_precision).mean()),
    }


def mean_rates(models: list[Regressor]) -> Row:
    inputs, hidden = np.mean([model.rates for model in models], axis=0).tolist()
    return {"rate of inputs": inputs, "rate of hidden units": hidden}


def rates_by_rows(problem: Problem, steps: int | None, sizes: int) -> list[Row]:
    """Train on more and more of the training rows."""
    torch.manual_seed(0)
    train = problem.train[:, :GROWTH_SPLITS]
    x, y = (standardised(values, train, train)[0] for values in (problem.x, problem.y))
    table = []
    for rows in np.geomspace(min(FEWEST_ROWS, len(x)), len(x), sizes).round().astype(int).tolist():
        models = fit(x[:rows], y[:rows], problem.hidden, steps or GROWTH_STEPS)
        table.append({"set": problem.name, "rows": rows, **mean_rates(models)})
    return table


def main(words: list[str] | None = None) -> None:
    parser = Options("learned_rates", __doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument(
        "--steps", type=at_least(1), help=f"default: {EPOCHS} epochs, in {FEWEST_STEPS} to {MOST_STEPS}"
    )
    parser.add_argument("--samples", type=at_least(1), default=1000, help="a quarter of them for validation")
    parser.add_argument("--sizes", type=at_least(2), default=5, help="how many sizes of the largest set to train on")
    options = parser.read(words)
    problems = [problem for path in options.data for problem in read(path)]
    sets = [measure(problem, options.steps, options.samples) for problem in progress(problems, "Sets")]
    largest = max(problems, key=lambda problem: len(problem.train))
    growth = rates_by_rows(largest, options.steps, options.sizes)

    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    for name in ("rate of inputs", "rate of hidden units"):
        axes.loglog([row["rows"] for row in growth], [row[name] for row in growth], marker="o", label=name)
    axes.set(xlabel=f"training rows of {largest.name}", ylabel="learned dropout rate")
    axes.legend()
    report(options.out, figure, sets=sets, rates_by_rows=growth)


if __name__ == "__main__":
    main()

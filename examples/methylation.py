"""Predict the state of CpG sites from their neighbours, and set uncertainty against error by genomic context.

Each of CELLS holds one cell's calls, as lines `chromosome position state`, with positions from 1 and states of 0 or 1.
Two such files, and BED files of CpG islands and exons, are among the examples of github.com/cangermueller/deepcpg.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

import vision_uq
from program import Options, Row, at_least, progress, read_table, report

NEIGHBOURS, HIDDEN, DROPOUT, BATCH = 25, 64, 0.3, 128
REACH = 200  # bases over which the weighted baseline's weights fall by e


def read_bed(path: Path, expected: str) -> dict[str, np.ndarray]:
    """Columns two and three (N, 2), in rising order, by chromosome. `chr18` and `18` are the same."""
    table = read_table(path, expected, dtype=object, usecols=(0, 1, 2), comments=("#", "track", "browser"))
    names = np.array([name.lower().removeprefix("chr") for name in table[:, 0]])
    try:
        numbers = np.asarray_chkfinite(table[:, 1:], float)
    except ValueError as error:
        sys.exit(f"{path} should hold {expected}: {error}")
    order = numbers[:, 0].argsort()
    return {name: numbers[order][names[order] == name] for name in np.unique(names)}


def read_calls(path: Path, chromosome: str) -> np.ndarray:
    """Positions and states, (N, 2)."""
    calls = read_bed(path, "lines of chromosome, position and state")
    if (name := chromosome.lower().removeprefix("chr")) not in calls:
        sys.exit(f"{path} has no calls on chromosome {chromosome}, only on {', '.join(calls)}.")
    if not np.isin(calls[name][:, 1], (0, 1)).all():
        sys.exit(f"{path} has states other than 0 and 1 in its third column.")
    return calls[name]


def neighbours(calls: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states (-1 or 1) and distances (N, 50) of the calls on both sides of each position, but not at it.

    Past a chromosome's last call, the state is 0 and the distance infinite.
    """
    padded, steps = np.pad(calls, ((NEIGHBOURS, NEIGHBOURS), (0, 0)), constant_values=np.inf), np.arange(NEIGHBOURS)
    left, right = (np.searchsorted(calls[:, 0], positions, side)[:, None] for side in ("left", "right"))
    found = padded[np.c_[left + steps, right + NEIGHBOURS + steps]]
    return np.where(np.isfinite(found[..., 1]), 2 * found[..., 1] - 1, 0), abs(found[..., 0] - positions[:, None])


def sites(cells: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All calls (N, 2), and their neighbours' states and distances (N, cells, 50), with a call's own cell first."""
    around = [[neighbours(other, cell[:, 0]) for other in cells[n:] + cells[:n]] for n, cell in enumerate(cells)]
    states, distances = np.concatenate(around, axis=2).transpose(1, 2, 0, 3)
    return np.concatenate(cells), states, distances


def features(states: np.ndarray, distances: np.ndarray) -> Tensor:
    nearness = 1 / (1 + distances / REACH)
    return torch.from_numpy(np.stack([states * nearness, nearness], axis=1)).flatten(1).float()


def baselines(states: np.ndarray, distances: np.ndarray) -> dict[str, np.ndarray]:
    """Scores (N,) that are above 0 for methylated."""
    own, weights = distances[:, 0], np.exp(-distances / REACH) + 1e-3 / (1 + distances)
    nearest = np.take_along_axis(states[:, 0], own.argmin(1)[:, None], 1)[:, 0]
    weighted = (states * weights).sum((1, 2)) / (1 + weights.sum((1, 2)))
    return {"nearest neighbour": nearest, "weighted neighbours": weighted}


def train(x: Tensor, y: Tensor, steps: int) -> nn.Module:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs in (x.shape[1], HIDDEN):
        layers += [nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT)]
    net = nn.Sequential(*layers, nn.Linear(HIDDEN, 2))
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in progress(range(steps), "Training"):
        rows = torch.randint(len(x), (BATCH,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimiser.step()
        schedule.step()
    return net.eval()


def inside(intervals: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Whether positions, counted from 1, lie in any of BED's half-open intervals (N, 2), counted from 0."""
    begun, ended = (np.searchsorted(np.sort(edge), positions) for edge in intervals.T)
    return begun > ended


def read_contexts(words: list[str], chromosome: str, positions: np.ndarray) -> dict[str, np.ndarray]:
    """Which positions each context holds. Contexts may overlap."""
    found: dict[str, np.ndarray] = {}
    for name, _, path in (word.partition("=") for word in words):
        if not path or name in (*found, "all", "the rest"):
            sys.exit(f"--context takes NAME=FILE, each with a name of its own, not '{name}'.")
        intervals = read_bed(Path(path), "BED: lines of chromosome, start and end")
        if (key := chromosome.lower().removeprefix("chr")) not in intervals:
            sys.exit(f"{path} has no interval on chromosome {chromosome}, only on {', '.join(intervals)}.")
        if (intervals[key][:, 1] < intervals[key][:, 0]).any():
            sys.exit(f"{path} has an interval that ends before it starts.")
        found[name] = inside(intervals[key], positions)
    rest = {"the rest": ~np.any(list(found.values()), axis=0)} if found else {}
    return {"all": np.ones(len(positions), bool), **found, **rest}


def auroc(truth: np.ndarray, score: np.ndarray) -> float | None:
    return float(roc_auc_score(truth, score)) if len(set(truth)) == 2 else None


def main(words: list[str] | None = None) -> None:
    parser = Options("methylation", __doc__)
    parser.add_argument("cells", type=Path, nargs="+")
    parser.add_argument("--context", action="append", default=[], metavar="NAME=FILE", help="any BED file; repeatable")
    parser.add_argument("--train", default="19", help="the chromosome to train on")
    parser.add_argument("--test", default="18", help="the chromosome to test on")
    parser.add_argument("--steps", type=at_least(1), default=600)
    parser.add_argument("--samples", type=at_least(2), default=100)
    options = parser.read(words)
    known, *around_known = sites([read_calls(path, options.train) for path in options.cells])
    calls, *around = sites([read_calls(path, options.test) for path in options.cells])
    if np.array_equal(known, calls):
        sys.exit("--train and --test must be different chromosomes.")
    contexts = read_contexts(options.context, options.test, calls[:, 0])

    net = train(features(*around_known), torch.from_numpy(known[:, 1]).long(), options.steps)
    result, truth = vision_uq.MCDropout(net).classify(x := features(*around), options.samples), calls[:, 1] == 1
    scores = {
        "MC dropout": result.probabilities[:, 1].numpy() - 0.5,
        "ordinary dropout": net(x).detach().softmax(1)[:, 1].numpy() - 0.5,
        **baselines(*around),
    }
    wrong = {name: (score > 0) != truth for name, score in scores.items()}
    methods = [{"method": x, "AUROC": auroc(truth, scores[x]), "error": float(wrong[x].mean())} for x in scores]
    by_site = {
        "methylated": truth,
        "error": wrong["MC dropout"],
        "nearest neighbour's error": wrong["nearest neighbour"],
        "entropy": result.entropy.numpy(),
        "mutual information": result.mutual_information.numpy(),
    }
    rows: list[Row] = [
        {"context": name, "sites": int(chosen.sum())}
        | {key: float(values[chosen].mean()) if chosen.any() else None for key, values in by_site.items()}
        | {"error AUROC by entropy": auroc(by_site["error"][chosen], by_site["entropy"][chosen])}
        for name, chosen in contexts.items()
    ]

    figure = Figure((9, 1.5 + 0.3 * len(rows)), layout="constrained")
    for axes, key in zip(figure.subplots(1, 3, sharey=True), ("error", "entropy", "mutual information"), strict=True):
        axes.barh([row["context"] for row in rows[::-1]], [row[key] or 0 for row in rows[::-1]])
        axes.set(xlabel=key if key == "error" else f"mean {key} (nats)")
    report(options.out, figure, methods=methods, contexts=rows)


if __name__ == "__main__":
    main()

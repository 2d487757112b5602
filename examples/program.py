"""What the examples share: their options, and the files that they read and write."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from tqdm import tqdm

Item = TypeVar("Item")
Row = dict[str, Any]


class Options(argparse.ArgumentParser):
    """Every example takes `--out` and `--overwrite`."""

    def __init__(self, name: str, description: str) -> None:
        super().__init__(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.add_argument("--out", type=Path, default=Path("runs", name), help="default: %(default)s")
        self.add_argument("--overwrite", action="store_true", help="replace earlier results")

    def read(self, words: list[str] | None) -> argparse.Namespace:
        options = self.parse_args(words)
        if (options.out / "results.json").exists() and not options.overwrite:
            self.error(f"{options.out} holds results. Choose another --out, or add --overwrite.")
        try:
            options.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self.error(f"--out: {error}")
        return options


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return whole_number


def progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    return tqdm(items, title, leave=False, mininterval=0.5 if sys.stderr.isatty() else 30)


def read_table(path: Path, expected: str, **layout: Any) -> np.ndarray:
    """Rows and columns, by `numpy.loadtxt`. A file that is not as `expected` says ends the program."""
    try:
        table = np.loadtxt(path, encoding="utf-8-sig", ndmin=2, **layout)
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"{path} should hold {expected}: {error}")
    if not table.size or (table.dtype.kind == "f" and not np.isfinite(table).all()):
        sys.exit(f"{path} should hold {expected}, but is empty or has a missing value.")
    return table


def with_interval(name: str, values: np.ndarray) -> Row:
    """The values' mean under `name`, and the ends of Student's 95% interval for it."""
    mean = float(values.mean())
    half_width = float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1))
    return {name: mean, "from": mean - half_width, "to": mean + half_width}


def report(out: Path, figure: Figure, **tables: list[Row]) -> None:
    """Print the tables, and write them to `results.json` beside `figure.png`."""
    figure.savefig(out / "figure.png", dpi=90)
    (out / "results.json").write_text(json.dumps(tables, indent=2) + "\n")
    for title, rows in tables.items():
        if not rows:
            continue
        print(f"{title.replace('_', ' ').capitalize()}\n")
        cells = [[f"{x:.4g}" if isinstance(x, float) else str(x) for x in row.values()] for row in rows]
        print(*(f"| {' | '.join(line)} |" for line in (rows[0], ["---"] * len(rows[0]), *cells)), "", sep="\n")
    print(f"Written to {out}")

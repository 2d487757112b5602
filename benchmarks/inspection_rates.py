"""Whether decisions keep their rates on average: gates from half of the test parts, and errors on the other half.

It reads the scores from the frames.csv of an evaluation, so it runs no model.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import print_header, print_row
from vision_uq.data.groups import group_numbers, groups_named_by
from vision_uq.segmentation.inspection.rates import FAIL, PASS, REVIEW, Gates, PartScores


def random_half(parts: np.ndarray, defective: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which photos (N,) are of a random half of the defective parts, or of the good ones."""
    defective_parts = np.unique(parts[defective])
    kinds = (defective_parts, np.setdiff1d(parts, defective_parts))
    return np.isin(parts, np.concatenate([rng.permutation(own)[: (len(own) + 1) // 2] for own in kinds]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="frames.csv of eval.py")
    parser.add_argument("--groups", default="", help="as data.groups")
    parser.add_argument("--rates", nargs="+", type=float, default=[0.1, 0.2])
    parser.add_argument("--splits", type=int, default=200)
    options = parser.parse_args()
    rows = [row for row in csv.DictReader(options.table.read_text("utf-8").splitlines()) if row["defective"]]
    parts = group_numbers(groups_named_by(options.groups, [row["name"] for row in rows]))
    log_odds = np.array([float(row["log_odds"]) for row in rows])
    defective = np.array([row["defective"] == "True" for row in rows])
    within = torch.tensor([row["within_calibration"] == "True" for row in rows])

    print_header("asked", "mean escapes", "mean false rejects", "mean share reviewed")
    for rate in options.rates:
        rng = np.random.default_rng(0)
        found = []
        for _ in range(options.splits):
            half = random_half(parts, defective, rng)
            scores = (PartScores.of(log_odds[half & kind], parts[half & kind]) for kind in (~defective, defective))
            decided = Gates.of(*scores, rate, rate).decide(torch.tensor(log_odds), within).numpy()
            escapes = np.mean(decided[~half & defective] == PASS)
            false_rejects = np.mean(decided[~half & ~defective] == FAIL)
            found.append([escapes, false_rejects, np.mean(decided[~half] == REVIEW)])
        print_row([rate, *np.mean(found, axis=0).tolist()])


if __name__ == "__main__":
    main()

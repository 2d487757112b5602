"""Correlations between two columns (N,). They are NaN where either column is constant."""

import math

import numpy as np
from scipy import stats


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Infinite values, such as the errors of frames that were not localised, share the last rank."""
    return float(stats.spearmanr(first, second).statistic) if _both_vary(first, second) else math.nan


def pearson(uncertainty: np.ndarray, error: np.ndarray) -> float:
    """Over the rows whose error is finite."""
    finite = np.isfinite(error)
    uncertainty, error = uncertainty[finite], error[finite]
    return float(stats.pearsonr(uncertainty, error).statistic) if _both_vary(uncertainty, error) else math.nan


def _both_vary(first: np.ndarray, second: np.ndarray) -> bool:
    return len(np.unique(first)) > 1 and len(np.unique(second)) > 1

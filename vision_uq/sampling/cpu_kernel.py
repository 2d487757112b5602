"""The Numba kernel that scales coarse logits and folds their softmax into its statistics, a row at a time.

Every innermost loop runs along a row and holds no call, so that the compiler can vectorise it.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from numpy import float32, int32
from torch import Tensor

from vision_uq.sampling.scaling import neighbours
from vision_uq.sampling.statistics import LEAST_LOGIT

_compiled = numba.njit(nogil=True, cache=True, fastmath={"contract"}, error_model="numpy")
# A thread that finishes early takes over strips of the others.
_STRIPS_A_THREAD = 4
# Smaller powers of e count as 0, or their squares would be denormal numbers, which are slow.
_LEAST_EXPONENT = -40.0
# The Taylor series of 2 ** x. From -0.5 to 0.5 it is as accurate as float32.
_EXP2_SERIES = tuple(float32(math.log(2) ** power / math.factorial(power)) for power in range(7))
# That of 2 atanh(z) / z, in powers of z squared, from the highest on.
_ATANH_SERIES = tuple(float32(2 / power) for power in range(13, 0, -2))


def launch(outputs: Tensor, activation: str, means: Tensor, squares: Tensor, entropies: Tensor) -> None:
    """Fill `means` and `squares` (B, C, H, W) and `entropies` (B, 1, H, W), from logits (T, B, C, h, w)."""
    assert activation == "softmax"
    height, width = means.shape[2:]
    arrays = [x.numpy() for x in (outputs.float(), means, squares, entropies)]
    down = tuple(x.numpy() for x in neighbours(outputs.shape[3], height))
    across = tuple(x.numpy() for x in neighbours(outputs.shape[4], width))
    helpers = torch.get_num_threads() - 1
    strips = iter(np.array_split(np.arange(height), _STRIPS_A_THREAD * (1 + helpers)))

    def work() -> None:
        for rows in strips:
            _fold_rows(rows, down, across, *arrays)

    # This thread works too. If it only waited, the system might start all helpers on its core.
    with ThreadPoolExecutor(max(1, helpers)) as pool:
        started = [pool.submit(work) for _ in range(helpers)]
        work()
    for helper in started:
        helper.result()


@_compiled
def _fold_rows(
    rows: np.ndarray,
    down: tuple,
    across: tuple,
    logits: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    entropies: np.ndarray,
) -> None:
    samples, images, classes = logits.shape[:3]
    width = means.shape[3]
    # The two coarse rows around the present one, at full width. Row r is in place r % 2.
    wide = np.empty((2, samples, classes, width), float32)
    # Each thread sums in memory of its own, since all views of an array share one reference count.
    powers = np.empty((classes, width), float32)
    for image in range(images):
        held = [-1, -1]
        for row in rows:
            top, bottom = down[0][row], down[1][row]
            for coarse_row in (top, bottom):
                if held[coarse_row % 2] != coarse_row:
                    _widen(logits[:, image, :, coarse_row], across, wide[coarse_row % 2])
                    held[coarse_row % 2] = coarse_row
            mean = np.zeros((classes, width), float32)
            squared = np.zeros((classes, width), float32)
            entropy = np.zeros(width, float32)
            for sample in range(samples):
                largest = _interpolate(wide[top % 2, sample], wide[bottom % 2, sample], down[2][row], powers)
                normaliser = _softmax(powers, largest, entropy)
                _welford(powers, normaliser, sample, mean, squared)
            for index in range(classes):
                for column in range(width):
                    means[image, index, row, column] = mean[index, column]
                    squares[image, index, row, column] = squared[index, column]
            for column in range(width):
                entropies[image, 0, row, column] = entropy[column]


@_compiled
def _widen(logits: np.ndarray, across: tuple, wide: np.ndarray) -> None:
    """From (T, C, w) to (T, C, W)."""
    lefts, rights, weights = across
    line = np.empty(logits.shape[2], float32)
    for sample in range(wide.shape[0]):
        for index in range(wide.shape[1]):
            for column in range(len(line)):
                value = logits[sample, index, column]
                line[column] = LEAST_LOGIT if value < LEAST_LOGIT else value
            widened = wide[sample, index]
            for column in range(len(widened)):
                left, right = line[np.uint32(lefts[column])], line[np.uint32(rights[column])]
                widened[column] = left + weights[column] * (right - left)


@_compiled
def _interpolate(above: np.ndarray, below: np.ndarray, weight: float, logits: np.ndarray) -> np.ndarray:
    """Fill `logits` (C, W) with the row between two others, and return each pixel's largest."""
    classes, width = logits.shape
    largest = np.full(width, -np.inf, float32)
    for index in range(classes):
        for column in range(width):
            upper = above[index, column]
            logit = logits[index, column] = upper + weight * (below[index, column] - upper)
            largest[column] = np.fmax(largest[column], logit)
    return largest


@_compiled
def _softmax(logits: np.ndarray, largest: np.ndarray, entropy: np.ndarray) -> np.ndarray:
    """Turn `logits` (C, W) into powers of e, add to each pixel's `entropy`, and return what normalises the powers."""
    classes, width = logits.shape
    total, weighted = np.zeros(width, float32), np.zeros(width, float32)
    for index in range(classes):
        for column in range(width):
            exponent = logits[index, column] - largest[column]
            power = logits[index, column] = _exp(exponent)
            total[column] += power
            weighted[column] += power * exponent
    for column in range(width):
        entropy[column] += _log(total[column]) - weighted[column] / total[column]
        total[column] = float32(1) / total[column]
    return total


@_compiled
def _welford(powers: np.ndarray, normaliser: np.ndarray, earlier: int, mean: np.ndarray, squares: np.ndarray) -> None:
    share = float32(1 / (earlier + 1))
    for index in range(len(powers)):
        for column in range(len(normaliser)):
            p = powers[index, column] * normaliser[column]
            shift = p - mean[index, column]
            mean[index, column] += shift * share
            squares[index, column] += shift * shift * (float32(1) - share)


@numba.njit(inline="always")
def _exp(x: float32) -> float32:
    """For x <= 0. The whole part of the power of two is written straight into a float's exponent."""
    vanishes = x < float32(_LEAST_EXPONENT)
    bits = (float32(0) if vanishes else x) * float32(1 / math.log(2))
    whole = np.floor(bits + float32(0.5))
    fraction = bits - whole
    # Taken in pairs, the terms need not wait for each other.
    c = _EXP2_SERIES
    square = fraction * fraction
    high = c[4] + c[5] * fraction + c[6] * square
    series = c[0] + c[1] * fraction + square * (c[2] + c[3] * fraction + square * high)
    return float32(0) if vanishes else series * int32((int32(whole) + 127) << 23).view(float32)


@numba.njit(inline="always")
def _log(x: float32) -> float32:
    """For x >= 1, from its exponent and the series of log(m) = 2 atanh((m - 1) / (m + 1)) for its mantissa m."""
    bits = float32(x).view(int32)
    mantissa = int32(bits & 0x7FFFFF | 127 << 23).view(float32)
    z = (mantissa - float32(1)) / (mantissa + float32(1))
    series = float32(0)
    for coefficient in _ATANH_SERIES:
        series = series * (z * z) + coefficient
    return float32(int32((bits >> 23) - 127)) * float32(math.log(2)) + z * series

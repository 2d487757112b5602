"""Clocks, memory gauges and tables that the benchmarks share."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch


def seconds(work: Callable[[], object]) -> float:
    """Wall-clock time, including whatever `work` left running on a GPU."""
    _wait_for_gpu()
    start = time.perf_counter()
    work()
    _wait_for_gpu()
    return time.perf_counter() - start


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def peak_megabytes(device: str = "cpu") -> float:
    """The most that this process has held: resident memory, libraries included, or the GPU's allocated tensors."""
    if device != "cpu":
        return torch.cuda.max_memory_allocated(device) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Call `function` where nothing else has touched the peak memory or warmed a cache."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def hardware(device: str = "cpu") -> str:
    threads = f"{torch.get_num_threads()} of {os.cpu_count()} {platform.machine()} cores"
    name = threads if device == "cpu" else torch.cuda.get_device_name(device)
    return f"{name}, torch {torch.__version__}"


def print_header(*names: str) -> None:
    print_row(names)
    print("|" + "---|" * len(names))


def print_row(cells: Iterable[object]) -> None:
    """A row of a Markdown table, at once, so that the table is also the progress."""
    texts = (f"{cell:.{0 if abs(cell) >= 100 else 3}f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)

"""The bytes that an evaluation would move through a GPU's memory, counted on tensors that hold no data.

Each operation is taken to read its inputs and write its outputs once, and attention to be one fused operation.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vision_uq
from benchmarks.measuring import print_header, print_row
from benchmarks.throughput import distinct_frames, model_and_frames
from vision_uq.core.pipeline import GPU_BATCH
from vision_uq.core.sources import NetworkSource
from vision_uq.data.dataset import Dataset
from vision_uq.sampling.moments import ClassMoments
from vision_uq.sampling.sampler import Sampler

OTHER = "maps and metrics"
STAGES = {
    "trunk": [(NetworkSource, "start")],
    "heads": [(Sampler, "_run"), (Sampler, "single_pass")],
    "statistics": [(ClassMoments, "add"), (ClassMoments, "_fold"), (ClassMoments, "result")],
}


class Traffic(TorchDispatchMode):
    """Counts `bytes` by stage, and the `operations` that move any."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = Counter[str]()
        self.operations = 0
        self._stages = [OTHER]

    def during(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any, **named: Any) -> Any:
            self._stages.append(stage)
            try:
                return function(*arguments, **named)
            finally:
                self._stages.pop()

        return counted

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        result = func(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, Tensor) and x.is_meta]
        if tensors and not (func.is_view or "empty" in func.__name__ or "unsafe_view" in func.__name__):
            # A tensor that repeats its values along an axis is read once.
            self.bytes[self._stages[-1]] += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)
            self.operations += 1
        return result


def _like_fused_attention(query: Tensor, key: Tensor, value: Tensor, **_: object) -> Tensor:
    """It moves as many bytes. Without data, torch would spell attention out, which would flatter every other stage."""
    return query.addcmul(key, value)


def count(path: Path, frames: Dataset, coarse: bool, fused: bool) -> list[float]:
    """For a frame: megabytes in all and by stage, the statistics' share, and operations."""
    model, traffic = vision_uq.load(path, "cpu"), Traffic()
    model.description = replace(model.description, model=replace(model.description.model, coarse_statistics=coarse))
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # the values that come back are made up
        stack.enter_context(patch("vision_uq.core.predictor.choose_device", torch.device))
        stack.enter_context(patch("torch.nn.functional.scaled_dot_product_attention", _like_fused_attention))
        if not fused:
            stack.enter_context(patch("vision_uq.sampling.fused.is_usable", lambda *_: False))
        for stage, methods in STAGES.items():
            for owner, name in methods:
                stack.enter_context(patch.object(owner, name, traffic.during(stage, getattr(owner, name))))
        model.to("meta")
        out = stack.enter_context(tempfile.TemporaryDirectory())
        with traffic:
            for _ in range(2):  # the first run measures the chunks and draws the masks
                traffic.bytes.clear()
                traffic.operations = 0
                vision_uq.evaluate(model, out, frames, overrides=["overlays=false"])
    megabytes = [traffic.bytes[stage] / len(frames) / 1e6 for stage in (*STAGES, OTHER)]
    share = traffic.bytes["statistics"] / traffic.bytes.total()
    return [sum(megabytes), *megabytes, share, traffic.operations / len(frames)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="a built-in segmenter; by default an untrained `camvid`")
    options = parser.parse_args()
    print(f"For each frame of a batch of {GPU_BATCH}, with 40 samples in float32\n")
    print_header("statistics", "MB", *STAGES, OTHER, "the statistics' share", "operations")
    with tempfile.TemporaryDirectory() as folder:
        path, frames = model_and_frames(options.checkpoint, Path(folder), "cpu")
        frames = distinct_frames(frames, GPU_BATCH, Path(folder))
        print_row(["at the decoder's stride, fused", *count(path, frames, coarse=True, fused=True)])
        print_row(["at full size, fused", *count(path, frames, coarse=False, fused=True)])
        print_row(["at full size, in torch", *count(path, frames, coarse=False, fused=False)])


if __name__ == "__main__":
    main()

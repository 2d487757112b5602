"""A model's graph, without side effects and with every dropout call as a node of its own."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.dropout import Draw, drawing
from vision_uq.sampling.foreign import ForeignModel


@torch.library.custom_op("vision_uq::dropout_site", mutates_args=())
def dropout_site(x: Tensor, index: int, p: float, kind: str) -> Tensor:
    """Marks a dropout call in a graph. Splitting the graph replaces it."""
    raise SamplingError("Dropout inside torch.cond or a similar operator cannot be sampled.")


@dropout_site.register_fake
def _(x: Tensor, index: int, p: float, kind: str) -> Tensor:
    return torch.empty_like(x)


DROPOUT_SITE = torch.ops.vision_uq.dropout_site.default


class _Marking(Draw):
    def __init__(self) -> None:
        self._count = 0

    def drop(self, x: Tensor, p: float, kind: str) -> Tensor:
        self._count += 1
        return DROPOUT_SITE(x, self._count - 1, p, kind)


def trace(foreign: ForeignModel, inputs: Sequence[Tensor], any_batch: bool) -> ExportedProgram:
    """The graph for inputs of these shapes: for one image, or with `any_batch` for a batch of any size."""
    # torch.export takes a size of 1 for a constant.
    examples = tuple(torch.cat([x[:1].detach()] * (2 if any_batch else 1)) for x in inputs)
    shapes = (tuple({0: Dim.DYNAMIC} for _ in examples),) if any_batch else None
    with torch.no_grad(), drawing(_Marking()), quiet(), readable_cudnn_flags():
        # Decomposing with an empty table rewrites in-place operations and nothing else. Without it, a write through a
        # view could hide that dropout feeds a tensor.
        return torch.export.export(foreign, examples, dynamic_shapes=shapes, strict=False).run_decompositions({})


@contextlib.contextmanager
def readable_cudnn_flags() -> Iterator[None]:
    """`torch.export` reads `cudnn.allow_tf32`, which fails once a program has set the newer `fp32_precision` flags."""
    cudnn: Any = torch.backends.cudnn
    with contextlib.ExitStack() as undo:
        try:
            _ = cudnn.allow_tf32
        except RuntimeError:
            for operators in (cudnn.conv, cudnn.rnn):
                undo.callback(setattr, operators, "fp32_precision", operators.fp32_precision)
            cudnn.allow_tf32 = True
        yield


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """A failed export prints its half-built graph and logs at length. The caller says why in one line instead."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)

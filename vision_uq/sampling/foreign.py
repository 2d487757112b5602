"""A user's model as a function from tensors to one tensor, which leaves the model as it was."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.utils import _pytree as pytree

from vision_uq.runtime.errors import SamplingError, warn
from vision_uq.sampling.dropout import active_draw
from vision_uq.sampling.interception import Call, Interceptor, Observations

OutputChoice = int | str | Callable[[Any], Tensor] | None
# Where torchvision and transformers put a model's main output.
_MAIN_OUTPUTS = ("out", "logits")


@dataclass(frozen=True)
class Arguments:
    """A call's arguments with the tensors taken out, to be filled with other tensors."""

    leaves: tuple[Any, ...]
    structure: Any

    @classmethod
    def split(cls, x: Any) -> tuple["Arguments", list[Tensor]]:
        """From a tensor, a tuple or list of positional arguments, or a mapping of keyword arguments."""
        call = ((), dict(x)) if isinstance(x, Mapping) else (tuple(x) if isinstance(x, tuple | list) else (x,), {})
        leaves, structure = pytree.tree_flatten(call)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not tensors or any(t.ndim == 0 or not 0 < len(t) == len(tensors[0]) for t in tensors):
            shapes = ", ".join(str(tuple(t.shape)) for t in tensors) or type(x).__name__
            raise SamplingError(
                f"Give a tensor, or a tuple or dict of tensors with one batch size first, not {shapes}."
            )
        return cls(tuple(Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves), structure), tensors

    def fill(self, tensors: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        remaining = iter(tensors)
        return pytree.tree_unflatten(
            [next(remaining) if leaf is Tensor else leaf for leaf in self.leaves], self.structure
        )


class ForeignModel(nn.Module):
    """Calls `model` with its dropout handed to the draw in progress, and notes in `observed` what it does.

    `training_rates` and `attention` are those of `Interceptor`.
    """

    def __init__(self, model: nn.Module, arguments: Arguments, output: OutputChoice, attention: bool) -> None:
        super().__init__()
        self.model = model
        self.observed = Observations()
        self.training_rates: Mapping[Call, float] = {}
        self._attention = attention
        self._arguments = arguments
        self._pick = partial(pick_output, output)

    def forward(self, *tensors: Tensor) -> Tensor:
        args, kwargs = self._arguments.fill(tensors)
        with Interceptor(active_draw(), self.observed, self.training_rates, self._attention):
            return self._pick(self.model(*args, **kwargs))


def pick_output(choice: OutputChoice, output: Any) -> Tensor:
    """Without a choice, it is the only output or the main one."""
    if choice is None and isinstance(output, Tensor):
        return output
    parts = dict(output) if isinstance(output, Mapping) else {}
    if isinstance(output, tuple | list):
        parts = dict(enumerate(output)) | dict(zip(getattr(output, "_fields", ()), output, strict=False))
    picked: object
    if callable(choice):
        picked = choice(output)
    elif choice is None and len(parts) == 1:
        (picked,) = parts.values()
    elif choice is None:
        main = (parts.get(name, getattr(output, name, None)) for name in _MAIN_OUTPUTS)
        picked = next((x for x in main if x is not None), None)
    elif isinstance(choice, int) and isinstance(output, tuple | list):
        picked = output[choice] if -len(output) <= choice < len(output) else None
    else:
        picked = parts.get(choice, getattr(output, str(choice), None))
    if not isinstance(picked, Tensor):
        raise SamplingError(
            f"output={choice!r} picks no tensor from the model's {type(output).__name__}. Give "
            f"output=... a function{' or one of ' + str(list(parts)) if parts else ''}."
        )
    return picked


_TURNS: "WeakKeyDictionary[nn.Module, threading.RLock]" = WeakKeyDictionary()


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Evaluation mode inside the block. Afterwards every mode and buffer is as before, even after an exception.

    Threads take turns, or one would restore the modes under another.
    """
    with _TURNS.setdefault(model, threading.RLock()), _in_evaluation_mode(model):
        yield


@contextmanager
def _in_evaluation_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    buffers = {module: dict(module._buffers) for module in modes if module._buffers}
    try:
        for module in modes:
            module.training = False
        # The model works on copies, in case it writes to its buffers even in evaluation mode.
        for module, own in buffers.items():
            module._buffers.update({name: x.clone() for name, x in own.items() if x is not None})
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for module, own in buffers.items():
            module._buffers.update(own)


@contextmanager
def reporting_unsampled(foreign: ForeignModel) -> Iterator[None]:
    """Warn of dropout in attention and recurrent layers that the passes inside the block did not sample."""
    foreign.observed.sampled.clear()
    called: set[nn.Module] = set()
    dropouts = [module for module in foreign.model.modules() if isinstance(module, _DropoutNd)]
    hooks = [module.register_forward_pre_hook(lambda module, _: called.add(module)) for module in dropouts]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()

    def hides_dropout(module: nn.Module) -> bool:
        if isinstance(module, nn.RNNBase):
            return module.dropout > 0 and module.num_layers > 1
        if not re.search("attention|attn", type(module).__name__, re.IGNORECASE):
            return False
        stated = {rate for name, rate in vars(module).items() if "drop" in name and isinstance(rate, float)}
        stated -= {layer.p for layer in module.modules() if isinstance(layer, _DropoutNd) and layer in called}
        # An attention layer may keep a dropout layer for its rate alone.
        idle = {layer.p for layer in module.children() if isinstance(layer, _DropoutNd) and layer not in called}
        return any((stated | idle) - foreign.observed.sampled[module])

    if names := [name or "the model" for name, module in foreign.model.named_modules() if hides_dropout(module)]:
        warn(
            f"Dropout inside attention or recurrent layers is not sampled and stays off: in {names[0]}"
            + (f" and {len(names) - 1} more." if names[1:] else ".")
        )

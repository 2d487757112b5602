"""Adding dropout to a model that has none."""

import copy
import difflib
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.dropout import Dropout

Model = TypeVar("Model", bound=nn.Module)
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, Dropout)


def add_dropout(model: Model, after: str | Sequence[str], p: float = 0.2, kind: str = "elements") -> Model:
    """A copy of `model` with dropout on the outputs of the modules named, and the same `state_dict` keys.

    Names are those of `model.named_modules()`. `kind` drops `elements`, whole `channels` (axis 1) or whole
    `positions`. Train or fine-tune the copy: dropout that a model never met in training costs accuracy.
    """
    names = [after] if isinstance(after, str) else list(dict.fromkeys(after))
    if not names:
        raise SamplingError("Name at least one module to add dropout after.")
    model = copy.deepcopy(model)
    modules = dict(model.named_modules(remove_duplicate=False))
    for name in names:
        if name not in modules:
            close = difflib.get_close_matches(name, modules, n=5, cutoff=0.5) or [*dict(model.named_children())]
            raise SamplingError(f"The model has no module '{name}'. It has, among others: {', '.join(close)}.")
        target = modules[name]
        if type(target).forward is nn.Module.forward:
            raise SamplingError(f"'{name}' only holds modules and is never called. Name one inside it.")
        dropout = Dropout(p, kind).train(target.training)
        # As a submodule, it follows train() and eval(). Its parent must not be one that runs all of its children.
        parent = next((m for m in reversed([*target.modules()]) if not isinstance(m, _CONTAINERS)), None)
        if parent is None:
            raise SamplingError(f"'{name}' computes nothing to add dropout after.")
        parent.add_module(f"added_dropout{len([*parent.children()]) or ''}", dropout)
        target.register_forward_hook(_After(dropout))
    return model


class _After:
    """A forward hook that survives copying and pickling. Of several outputs, the first gets the dropout."""

    def __init__(self, dropout: Dropout) -> None:
        self.dropout = dropout

    def __call__(self, module: nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return self.dropout(output)
        if type(output) in (tuple, list) and isinstance(output[0], Tensor):
            return type(output)([self.dropout(output[0]), *output[1:]])
        raise SamplingError(f"Cannot add dropout after {type(module).__name__}, which returns {type(output).__name__}.")

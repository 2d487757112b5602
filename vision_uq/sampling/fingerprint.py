"""A summary of all that a model's graph depends on, so that a trace is never replayed after the model has changed.

The values of parameters and buffers are left out, since a graph reads those anew at every call.
"""

from collections.abc import Hashable, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

_PLAIN = (bool, int, str, bytes, type(None))
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# What every module has. Sampling sets the mode itself.
_BOOKKEEPING = frozenset(vars(nn.Module())) - {*_HOOKS}
# Attributes are followed this far, as in `model.config.decoder["scale"]`.
_DEPTH = 5


class _Same:
    """Equal for one and the same object, which it keeps alive so that its address is not reused."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value


def model_fingerprint(model: nn.Module) -> Hashable:
    """The modules, their classes, hooks and plain attributes, and the shapes and types of their weights."""
    modules = dict(model.named_modules(remove_duplicate=False))
    classes = dict.fromkeys(base for kind in dict.fromkeys(map(type, modules.values())) for base in kind.__mro__)
    own_classes = (kind for kind in classes if not kind.__module__.startswith(("torch.", "builtins", "typing")))
    return (
        *((name, _module(module)) for name, module in modules.items()),
        *(fingerprint({k: x for k, x in vars(kind).items() if not k.startswith("__")}, 1) for kind in own_classes),
    )


def _module(module: nn.Module) -> Hashable:
    weights = (*module._parameters.items(), *module._buffers.items())
    return (
        _Same(module),
        _Same(type(module)),
        # A learned rate is a parameter, but a graph holds it as a constant.
        repr(module.p) if isinstance(module, nn.Dropout) else "",
        *((name, x.shape, x.dtype) for name, x in weights if x is not None),
        *((name, fingerprint(value)) for name, value in vars(module).copy().items() if name not in _BOOKKEEPING),
    )


def fingerprint(value: Any, depth: int = _DEPTH) -> Hashable:
    """Of any Python value: by content where that can be seen, and else by identity."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, float):
        return repr(value)  # NaN is not equal to itself
    if isinstance(value, Tensor):
        return _Same(value), None if value.is_inference() else value._version
    if not depth or isinstance(value, nn.Module | type | ModuleType):
        return _Same(value)
    inner = partial(fingerprint, depth=depth - 1)
    if isinstance(value, tuple | list | set | frozenset):
        return tuple(map(inner, value))
    if isinstance(value, Mapping):
        return tuple((key, inner(item)) for key, item in value.items())
    if isinstance(value, MethodType):
        return value.__func__, inner(value.__self__)
    if isinstance(value, FunctionType):
        return value.__code__, inner(value.__defaults__), inner([*map(_contents, value.__closure__ or ())])
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if hasattr(value, "tobytes"):  # NumPy's arrays and numbers
        return value.tobytes()
    if hasattr(value, "__dict__") and not type(value).__module__.startswith(("logging", "threading", "torch")):
        return _Same(type(value)), inner(vars(value))
    return value if isinstance(value, Hashable) else repr(value)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None

"""Sharing work between the processes that `torchrun` starts. Outside `joined`, there is one process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist

Value = TypeVar("Value")
# The others wait while the first calibrates. If one dies, torchrun ends them all.
_PATIENCE = timedelta(days=1)
# Not torch's own flag: a user's distributed program may call the library from one of its processes alone.
_joined = False


def launched() -> int:
    """How many processes torchrun started, or 1."""
    return int(os.environ["WORLD_SIZE"]) if dist.is_available() and dist.is_torchelastic_launched() else 1


@contextmanager
def joined(on_gpus: bool) -> Iterator[None]:
    """Work together with the other processes, if there are any. Each takes a GPU of its own as the current one."""
    global _joined
    if launched() == 1:
        yield
        return
    # Imported later, this module would keep the group in its default arguments. The group's threads would then outlive
    # Python, and abort the process if one still held a tensor.
    import_module("torch.distributed.nn")
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo", timeout=_PATIENCE)
    _joined = True
    try:
        yield
    finally:
        _joined = False
        dist.destroy_process_group()


def count() -> int:
    return dist.get_world_size() if _joined else 1


def rank() -> int:
    return dist.get_rank() if _joined else 0


def is_first() -> bool:
    """Only the first process writes shared files and shows progress."""
    return rank() == 0


def share() -> slice:
    """This process's part of a list: every nth item, so that none is left out or counted twice."""
    return slice(rank(), None, count())


def gather(value: Value) -> list[Value]:
    """Every process's value, by rank. All must call this."""
    values = [value] * count()
    if _joined:
        dist.all_gather_object(values, value)
    return values


def reassemble(part: Sequence[Value]) -> list[Value]:
    """The whole list, from each process's results for its `share`."""
    parts = gather(part)
    return [parts[index % len(parts)][index // len(parts)] for index in range(sum(map(len, parts)))]


def merged(tally: Any) -> Any:
    """The first process's `tally`, after it has merged the others'."""
    first, *others = gather(tally)
    for other in others:
        first.merge(other)
    return first


def anywhere(*flags: bool) -> list[bool]:
    """Whether each flag is set in any process."""
    votes = torch.tensor(flags, dtype=torch.int32)
    if _joined:
        dist.all_reduce(votes)
    return votes.bool().tolist()


def copy_from_first(tensors: Iterator[torch.Tensor]) -> None:
    for tensor in tensors if _joined else ():
        dist.broadcast(tensor, src=0)


def wait() -> None:
    """Until every process is here."""
    gather(None)

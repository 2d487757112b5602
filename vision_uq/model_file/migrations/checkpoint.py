"""Checkpoints of unfinished training runs."""

from typing import Any

from torch import Tensor


def from_version_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    header["recipe"] = {"model.members": 1, "augment.pipeline": None} | header["recipe"]


def from_version_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    del header["checkpoint_version"]

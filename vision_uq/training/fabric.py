"""Lightning Fabric for the device, the precision and the processes of a run."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment

from vision_uq.runtime import processes
from vision_uq.runtime.devices import choose_precision

_PRECISIONS: dict[torch.dtype, Any] = {
    torch.float32: "32-true",
    torch.bfloat16: "bf16-mixed",
    torch.float16: "16-mixed",
}


def training_precision(name: str, device: torch.device) -> torch.dtype:
    """On MPS, `auto` is float32, since Fabric scales 16-bit gradients on CUDA alone."""
    return choose_precision("float32" if (name, device.type) == ("auto", "mps") else name, device)


def processes_on_this_node() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if processes.count() > 1 else 1


@contextmanager
def launched_fabric(device: torch.device, precision: torch.dtype) -> Iterator[Fabric]:
    """It joins the processes that torchrun started. Its hints are about choices made here, so they are not shown."""
    alone = processes.count() == 1
    hints = logging.getLogger("lightning.fabric.utilities.rank_zero")
    level = hints.level
    hints.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            fabric = Fabric(
                accelerator=device.type,
                devices=[device.index] if alone and device.type == "cuda" else processes_on_this_node(),
                num_nodes=processes.count() // processes_on_this_node(),
                strategy="auto" if alone else "ddp",
                plugins=[LightningEnvironment() if alone else TorchElasticEnvironment()],
                precision=_PRECISIONS[precision],
            )
            if not alone:
                fabric.launch()
            yield fabric
    finally:
        hints.setLevel(level)

"""Choosing the device and the arithmetic, and moving tensors between the device and the host."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor

from vision_uq.runtime.errors import ConfigError, warn

_PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device) -> torch.device:
    """Resolve `auto` (CUDA, else Apple's MPS, else the CPU), `cpu`, `cuda`, `cuda:N` or `mps`."""
    name, present = str(name), ["cpu"]
    if torch.backends.mps.is_available():
        present = ["mps", "mps:0", *present]
    if torch.cuda.is_available():
        present = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), *present]
    elif name.startswith(("auto", "cuda")) and torch.cuda.device_count():  # the count does not need CUDA to start
        cause = (
            f"There is an NVIDIA GPU here, but CUDA {torch.version.cuda}, which this torch was built for, does not "
            "start on it. Most likely the driver is too old: update it, or install a torch built for the CUDA version "
            "that nvidia-smi shows."
        )
        if name != "auto":
            raise ConfigError(cause)
        warn(f"{cause} Going on with the CPU.")
    if name not in ("auto", *present):
        raise ConfigError(f"There is no device '{name}' here. Choose from: auto, {', '.join(present)}.")
    name = present[0] if name == "auto" else name
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Resolve `float32`, `bf16`, `fp16`, or `auto`: 16 bits where the hardware has them, else float32."""
    if name in _PRECISIONS:
        return _PRECISIONS[name]
    if name != "auto":
        raise ConfigError(f"Unknown precision '{name}'. Choose from: auto, {', '.join(_PRECISIONS)}.")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "mps":
        return torch.float16
    # Emulated bf16 is slower than float32, so ask for the instructions themselves.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32


def computing_in(precision: torch.dtype, device: torch.device) -> AbstractContextManager[object]:
    """Autocast to `precision`. For float32 that turns off any autocast that the caller has on."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, enabled=reduced)


def ambient_precision(device: torch.device) -> torch.dtype:
    """That of the caller's own autocast, or float32 outside one."""
    active = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if active else torch.float32


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def with_float64(x: Tensor) -> Tensor:
    """`x` where it can be summed in float64: on its device, or for MPS on the host, whose memory that shares."""
    return x if has_float64(x.device) else x.cpu()


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """A copy that does not make the host wait for the work that is queued on a GPU."""
    if device.type == "cuda" and x.is_cpu:
        x = x.pin_memory()
    # MPS would read the host's memory after it is freed, and the host a result before it is there.
    return x.to(device, non_blocking=device.type not in ("cpu", "mps"))


def fetch(tensors: Mapping[str, Tensor]) -> Callable[[], dict[str, Tensor]]:
    """Start copying to the host. The function that is returned waits for those copies alone, in any thread."""
    copies = {name: x.to("cpu", non_blocking=x.is_cuda) for name, x in tensors.items()}
    gpus = {x.device for x in tensors.values() if x.is_cuda}
    events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    @cache
    def arrived() -> dict[str, Tensor]:
        for event in events:
            event.synchronize()
        # Such a copy lands in page-locked memory, which is scarce, and which results that are kept would use up.
        return {name: torch.empty_like(x, pin_memory=False).copy_(x) for name, x in copies.items()} if gpus else copies

    return arrived

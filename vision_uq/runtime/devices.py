"""Choosing the device and the arithmetic."""

import torch

from vision_uq.runtime.errors import ConfigError

_PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device) -> torch.device:
    """Resolve `auto` (a GPU where there is one), `cpu`, `cuda` or `cuda:N`."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    present = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in present:
        raise ConfigError(f"There is no device '{name}' here. Choose from: auto, {', '.join(present)}.")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Resolve `float32`, `bf16`, `fp16`, or `auto`: 16 bits where the hardware has them, else float32."""
    if name in _PRECISIONS:
        return _PRECISIONS[name]
    if name != "auto":
        raise ConfigError(f"Unknown precision '{name}'. Choose from: auto, {', '.join(_PRECISIONS)}.")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Emulated bf16 is slower than float32, so ask for the instructions themselves.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32

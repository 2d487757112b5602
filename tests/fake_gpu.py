"""A GPU where there is none: meta tensors, which hold no values, so that whatever would wait for one fails."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")


class Traffic(TorchDispatchMode):
    """Counts the bytes of each copy, and fails on an operation across devices and on an upload that blocks.

    A copy to the host gives `fill`. Without `float64`, that type is refused on the device, as by Apple's.
    """

    def __init__(self, float64=True, fill=1):
        super().__init__()
        self.to_host, self.to_device, self._float64, self._fill = [], [], float64, fill

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
        assert len(devices) <= 1, f"{func} mixes devices"
        if func is torch.ops.aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            if args[0].is_meta:
                self.to_host.append(args[0].nbytes)
                return torch.full(args[0].shape, self._fill, dtype=kwargs.get("dtype", args[0].dtype))
            assert kwargs.get("non_blocking"), "a blocking copy waits"
            self.to_device.append(args[0].nbytes)
        result = func(*args, **kwargs)
        made = (x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.is_meta)
        assert self._float64 or all(x.dtype != torch.float64 for x in made), f"{func} makes float64"
        return result

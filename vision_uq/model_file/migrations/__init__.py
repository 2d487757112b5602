"""Reading files of earlier format versions. No other module knows that there were any.

A step takes a file's header and tensors from one version to the next, in place. It is a function `from_version_N` of
the module for the file's kind, and it writes out every key that the next version has.
"""

import zlib
from typing import Any

import torch
from torch import Tensor

from vision_uq.model_file.migrations import checkpoint, common, relocaliser, segmenter

# By a file's `task`, the modules whose steps it takes, in this order.
_MODULES = {
    "segmentation": (common, segmenter),
    "relocalisation": (common, relocaliser),
    "checkpoint": (checkpoint,),
}


def is_intact(header: dict[str, Any], tensors: dict[str, Tensor]) -> bool:
    """Whether a file from before version 3 passes its checksum, which covers the tensors' bytes alone."""
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return header.pop("crc32", None) == crc


def migrate(header: dict[str, Any], tensors: dict[str, Tensor], target: int) -> None:
    """Bring a header and its tensors to the `target` version, in place."""
    for version in range(header["format_version"], target):
        for module in _MODULES[header["task"]]:
            getattr(module, f"from_version_{version}")(header, tensors)

"""Batch-norm statistics for a network whose dropout is off."""

from collections.abc import Iterator

import torch
from torch import nn

from vision_uq.core.network import Network
from vision_uq.runtime.devices import computing_in


@torch.no_grad()
def recompute_batch_norm(network: Network, batches: Iterator[torch.Tensor]) -> None:
    """Replace the statistics of trained batch norms by their plain average over `batches`, with dropout off.

    It computes in float32 whatever training did, since 16 bits round the activations and can overflow.
    """
    network.eval()
    norms = {m: m.momentum for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.weight.requires_grad}
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
        norm.train()
    for images in batches:
        with computing_in(torch.float32, images.device):
            frozen = network.frozen(images)
            for member in network.members:
                member.head(member.shared(frozen))
    for norm, momentum in norms.items():
        norm.momentum = momentum
    network.eval()

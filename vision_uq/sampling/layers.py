"""Sampling one dropout layer at a time, to see how much of a model's doubt each gives."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from vision_uq.sampling.dropout import DropoutOff, drawing
from vision_uq.sampling.foreign import ForeignModel, untouched
from vision_uq.sampling.interception import present_call
from vision_uq.sampling.masks import MaskStore, Site


class SomeSites(MaskStore):
    """Masks in which only the `active` call sites drop anything."""

    def __init__(self, active: Collection[int]) -> None:
        super().__init__(capacity=0)
        self._active = active

    def get(self, seed: int, samples: range, site: Site, device: torch.device) -> Tensor:
        if site.index in self._active:
            return super().get(seed, samples, site, device)
        # This is the masks' mean, which the survivors' scale undoes.
        return torch.full((len(samples), *[1] * len(site.shape)), 1 - site.p, device=device)


class _NotingCallers(DropoutOff):
    def __init__(self) -> None:
        super().__init__()
        self.callers: list[list[nn.Module]] = []

    def masks(self, site: Site, device: torch.device) -> None:
        self.callers.append(present_call()[1])
        super().masks(site, device)


def sites_by_module(foreign: ForeignModel, inputs: Sequence[Tensor]) -> dict[str, list[int]]:
    """The indices of the dropout calls, by the name of the innermost module that makes each."""
    names = {module: name for name, module in foreign.model.named_modules()}
    draw = _NotingCallers()
    with untouched(foreign.model), torch.no_grad(), drawing(draw):
        foreign(*(x[:1].clone() for x in inputs))
    sites: dict[str, list[int]] = {}
    for index, callers in enumerate(draw.callers):
        name = next(names[module] for module in callers if module in names)
        sites.setdefault(name, []).append(index)
    return sites

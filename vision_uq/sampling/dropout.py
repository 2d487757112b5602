"""Dropout that takes its masks from the draw in progress, if there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.masks import MaskStore, Site, random_keep_mask

KINDS = ("elements", "channels", "positions")


def mask_shape(x: Tensor, kind: str) -> tuple[int, ...]:
    """The shape of the mask for `x` (B, C, ...): one entry for each element, each channel or each position."""
    if kind == "channels":
        return (*x.shape[:2], *[1] * (x.ndim - 2))
    if kind == "positions":
        return (x.shape[0], 1, *x.shape[2:])
    return tuple(x.shape)


def survivor_scale(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


def apply_masks(x: Tensor, masks: Tensor | None, p: float) -> Tensor:
    """Drop from `x` (t B, ...), whose rows are ordered by sample and then by image, with masks (t, ...)."""
    if masks is None:
        return x
    factors = masks.to(x.dtype).mul_(survivor_scale(p))
    if x.ndim == 0 or len(masks) in (1, len(x)):
        return x * factors
    return (x.unflatten(0, (len(masks), -1)) * factors.unsqueeze(1)).flatten(0, 1)


class Draw:
    """The masks of one pass over a chunk of samples. `sites` lists the dropout calls that the pass has made.

    Where the batch axis is not known to come first, a pass holds one sample of one image.
    """

    def __init__(self, store: MaskStore, seed: int, samples: range, batch_first: bool = True) -> None:
        self._store = store
        self._seed = seed
        self._samples = samples
        self._batch_first = batch_first
        self.sites: list[Site] = []

    def masks(self, site: Site, device: torch.device) -> Tensor | None:
        """For `apply_masks`."""
        self.sites.append(site)
        masks = self._store.get(self._seed, self._samples, site, device)
        return masks if self._batch_first else masks[0]

    def drop(self, x: Tensor, p: float, kind: str) -> Tensor:
        """Apply the next call site's masks to `x`."""
        shape = mask_shape(x, kind)[self._batch_first :]
        site = Site(len(self.sites), p, shape, channels_last=x.ndim == len(shape) + 1 == 4 and x.stride(1) == 1)
        return apply_masks(x, self.masks(site, x.device), p)


class DropoutOff(Draw):
    """The ordinary pass, in which nothing is dropped. It still lists the calls."""

    def __init__(self) -> None:
        super().__init__(MaskStore(0), 0, range(1))

    def masks(self, site: Site, device: torch.device) -> None:
        self.sites.append(site)


_draw: ContextVar[Draw | None] = ContextVar("draw", default=None)


def is_drawing() -> bool:
    return _draw.get() is not None


def active_draw() -> Draw:
    draw = _draw.get()
    if draw is None:
        raise SamplingError("This head runs only under a Sampler.")
    return draw


@contextmanager
def drawing(draw: Draw | None) -> Iterator[None]:
    """Let dropout in this thread take its masks from `draw`."""
    token = _draw.set(draw)
    try:
        yield
    finally:
        _draw.reset(token)


class Dropout(nn.Dropout):
    """Dropout of `elements`, whole `channels` or whole `positions` of a tensor (B, C, ...).

    In training, each example has its own mask. Under the sampler, masks are repeatable and no mode needs to change.

    Args:
        p: The share that is dropped, from 0 to below 1.
        kind: `elements`, `channels` or `positions`.

    Example:
        ```python
        block = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU(), vision_uq.Dropout(0.2, "channels"))
        ```
    """

    def __init__(self, p: float, kind: str = "elements") -> None:
        if not 0 <= p < 1:
            raise SamplingError(f"A dropout rate must be at least 0 and under 1, not {p}.")
        if kind not in KINDS:
            raise SamplingError(f"Unknown kind of dropout '{kind}'. Choose from: {', '.join(KINDS)}.")
        super().__init__(p)
        self.kind = kind

    def forward(self, x: Tensor) -> Tensor:
        if self.p == 0:
            return x
        if draw := _draw.get():
            return draw.drop(x, self.p, self.kind)
        if not self.training:
            return x
        shape = mask_shape(x, self.kind)
        keep = random_keep_mask(shape, self.p) if x.is_cpu else torch.rand(shape, device=x.device) >= self.p
        return x * keep.to(x.dtype).mul_(survivor_scale(self.p))

    def extra_repr(self) -> str:
        return f"p={self.p}, kind={self.kind}"

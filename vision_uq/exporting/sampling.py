"""A source whose samples are traced once. Placeholders mark the dropout masks, and the sums over all samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from vision_uq.core.sources import Members, SampleSource
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.dropout import Draw, drawing, mask_shape, survivor_scale
from vision_uq.sampling.masks import Site
from vision_uq.sampling.moments import ClassMoments, Moments
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import EMBEDDING, Samples
from vision_uq.sampling.scaling import scale_maps
from vision_uq.sampling.statistics import Statistics

# The placeholders. Each has the number of its ensemble `member`, and a mask that of its `site` too.
DOMAIN = "vision_uq"
MASK = "Mask"
SUM = "SumOverSamples"
STACK = "StackOverSamples"
# A mask is stored as 32-bit whole numbers, of which this many bits are used.
BITS_A_WORD = 30


@dataclass
class TracedSource:
    """Stands in for `source` in a trace. Afterwards `sites` has each member's dropout calls, with flat shapes.

    Without `batch_first`, the model gets one image, and may keep its batch on any axis.
    """

    source: SampleSource
    parts: Members
    samples: int
    batch_first: bool
    sites: dict[int, list[Site]] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def start(self, images: Tensor, embed: bool = False) -> Samples:
        features, outputs = self.parts.trunk(images), []
        for member, head in enumerate(self.parts.heads[: self.samples]):
            with drawing(draw := _TracedDraw(member, self.batch_first, self.parts.mask_period)):
                outputs.append(head({name: x for name, x in features[member].items() if name != EMBEDDING}))
            self.sites[member] = draw.sites
        return _TracedSamples(self, features[0], outputs)

    def samples_of(self, member: int) -> range:
        return range(member, self.samples, len(self.parts.heads))


class _TracedSamples(Samples):
    """`outputs` are those of one sample of each member."""

    scratch_bytes = 0

    def __init__(self, source: TracedSource, features: Features, outputs: Sequence[Tensor]) -> None:
        self.features = features
        self.most = source.samples
        self._source = source
        self._outputs = outputs

    def draws(self, samples: range, seed: int) -> Iterator[Tensor]:
        for member, output in enumerate(self._outputs):
            shape = (len(self._source.samples_of(member)), *output.shape)
            yield _placeholder(STACK, [output[None]], output.dtype, shape, member=member)

    def fold(self, moments: Sequence[Moments], wanted: int, seed: int, tolerance: float | None = None) -> None:
        """Probabilities lie between 0 and 1, so plain sums are accurate enough for their variance."""
        (running,) = moments
        assert isinstance(running, ClassMoments)
        by_member = [
            [_placeholder(SUM, [x], x.dtype, x.shape, member=member) for x in _terms(output.float(), running.size)]
            for member, output in enumerate(self._outputs)
        ]
        total, squares, entropies = (sum(terms[1:], terms[0]) for terms in zip(*by_member, strict=True))
        mean = total / self._source.samples
        # Only the mean over the classes is read of the squares.
        about_mean = (squares - (total * mean).mean(dim=1, keepdim=True)).clamp_min(0) * (self._source.samples > 1)
        running.merge(Statistics(self._source.samples, mean, about_mean, entropies))


def _terms(logits: Tensor, size: tuple[int, int] | None) -> list[Tensor]:
    """One sample's probabilities, their mean square and their entropy.

    The softmax is spelt out, since onnxruntime's would transpose every sample twice.
    """
    logits = logits if size is None else scale_maps(logits, size)
    logits = (logits - logits.amax(dim=1, keepdim=True)).clamp_min(-80)
    weights = logits.exp()
    total = weights.sum(dim=1, keepdim=True)
    p = weights / total
    return [p, (p * p).mean(dim=1, keepdim=True), total.log() - (p * logits).sum(dim=1, keepdim=True)]


class _TracedDraw(Draw):
    def __init__(self, member: int, batch_first: bool, period: int | None) -> None:
        self.sites = []
        self._member = member
        self._batch_first = batch_first
        self._period = period

    def drop(self, x: Tensor, p: float, kind: str) -> Tensor:
        shape = mask_shape(x, kind)[self._batch_first :]
        count = math.prod(shape)
        is_fixed = isinstance(count, int)
        if not (is_fixed or self._period):
            raise ConfigError(
                "This network's dropout masks change with the size of the photo, so no file can hold them all. Give "
                "size=[height,width] for photos of one size, or wrap the network anew."
            )
        stored = min(count, self._period or count) if is_fixed else self._period
        assert stored
        site = Site(len(self.sites), p, (stored,), channels_last=False)
        self.sites.append(site)
        words = _placeholder(
            MASK, [], torch.int32, (math.ceil(stored / BITS_A_WORD), 1), member=self._member, site=site.index
        )
        bits = torch.tensor([2**bit for bit in range(BITS_A_WORD)], dtype=torch.int32)
        keep = (words.fmod(2 * bits) >= bits).flatten()[:stored].to(x.dtype) * survivor_scale(p)
        if not (is_fixed and count == stored):
            keep = keep.index_select(0, torch.arange(count) % stored)
        return x * keep.reshape(shape)


def _placeholder(
    kind: str, inputs: Sequence[Tensor], dtype: torch.dtype, shape: Sequence[int], **numbers: int
) -> Tensor:
    return torch.onnx.ops.symbolic(f"{DOMAIN}::{kind}", inputs, dict(numbers), dtype=dtype, shape=shape, version=1)
